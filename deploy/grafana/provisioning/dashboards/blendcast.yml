apiVersion: 1
providers:
  - name: blendcast
    type: file
    options:
      path: /etc/grafana/dashboards
