# For the Prometheus Operator. The jobs have the names that dashboard.json expects.
# The content of ../alerts.yaml is the spec of a PrometheusRule.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: agenthint-proxy
spec:
  selector:
    matchLabels: {app: agenthint-proxy}
  podMetricsEndpoints:
    - port: http
      path: /agenthint/metrics
      authorization:
        credentials: {name: agenthint-proxy, key: read-token}
      relabelings:
        - {targetLabel: job, replacement: agenthint-proxy}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: agenthint-scheduler
spec:
  selector:
    matchLabels: {app: server}
  podMetricsEndpoints:
    - port: http
      path: /agenthint/metrics
      authorization:
        credentials: {name: agenthint-proxy, key: read-token}
      relabelings:
        - {targetLabel: job, replacement: agenthint-scheduler}
