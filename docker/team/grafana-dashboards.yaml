apiVersion: 1
providers:
  - {name: agenthint-proxy, type: file, options: {path: /etc/grafana/dashboards}}
