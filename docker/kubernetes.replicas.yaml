# Replicas that act as one proxy, at http://agenthint-proxy:8787/v1. Replace the image and the upstream.
# It needs a Valkey of your own, and this secret:
#   kubectl create secret generic agenthint-proxy \
#     --from-literal=state-url=redis://:PASSWORD@valkey:6379 --from-literal=control-token=CHOOSE-ONE
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agenthint-proxy
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: agenthint-proxy}
  template:
    metadata:
      labels: {app: agenthint-proxy}
    spec:
      terminationGracePeriodSeconds: 40 # 3 s of notice, 25 s for open calls, and 10 s more
      enableServiceLinks: false # a Service named agenthint would set AGENTHINT_PORT to a URL
      automountServiceAccountToken: false
      containers:
        - name: agenthint-proxy
          image: agenthint-proxy:0.2.0
          ports:
            - {name: http, containerPort: 8787}
          env:
            - {name: AGENTHINT_UPSTREAM, value: "http://inference-gateway:8000/v1"}
            - name: AGENTHINT_STATE_URL
              valueFrom:
                secretKeyRef: {name: agenthint-proxy, key: state-url}
            - name: AGENTHINT_CONTROL_TOKEN
              valueFrom:
                secretKeyRef: {name: agenthint-proxy, key: control-token}
          # Neither probe follows Valkey or the upstream, as a restart would mend neither.
          readinessProbe:
            httpGet: {path: /agenthint/readyz, port: http}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /agenthint/healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: Service
metadata:
  name: agenthint-proxy
spec:
  selector: {app: agenthint-proxy}
  ports:
    - {name: http, port: 8787, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: agenthint-proxy
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: agenthint-proxy}
