# Only for Prometheus to find the workers, even those that restore or are stuck.
apiVersion: v1
kind: Service
metadata:
  name: blendcast
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
