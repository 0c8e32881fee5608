apiVersion: apps/v1
kind: Deployment
metadata:
  name: blendcast
spec:
  # With one partition the second worker stands by, and takes over when the first goes.
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  # A worker with nothing to restore is ready at once, and may fail only when the group has settled.
  minReadySeconds: 15
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      # Or a Service named blendcast-* would set BLENDCAST_* variables, which are read as settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: blendcast}
      containers:
        - name: worker
          image: blendcast
          args: [serve]
          env:
            # As a variable, so that `kubectl exec` runs other commands with the same settings.
            - {name: BLENDCAST_CONFIG, value: /etc/blendcast/settings.toml}
          ports:
            - {name: metrics, containerPort: 9464}
          # A worker uses one core at most, so a CPU limit could only delay its heartbeats.
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 1Gi}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          # Five minutes, so that a short outage of Kafka restarts nobody.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: settings, mountPath: /etc/blendcast, readOnly: true}
            - {name: credentials, mountPath: /etc/blendcast-kafka, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: blendcast}
        - name: credentials
          secret: {secretName: blendcast-kafka, optional: true, defaultMode: 0440}
        - name: scratch
          emptyDir: {sizeLimit: 256Mi}
