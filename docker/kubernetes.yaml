# One proxy a pod, as a native sidecar (Kubernetes 1.29 and newer): it is ready before the agent
# starts and stops after it. Replace both images and the upstream.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  replicas: 2
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
    spec:
      terminationGracePeriodSeconds: 60
      securityContext:
        fsGroup: 10001
      initContainers:
        - name: agenthint-proxy
          image: agenthint-proxy:0.3.0
          restartPolicy: Always
          env:
            - {name: AGENTHINT_UPSTREAM, value: "http://inference-gateway:8000/v1"}
            # Only this pod can reach it. To scrape metrics, use 0.0.0.0 and set AGENTHINT_READ_TOKEN.
            - {name: AGENTHINT_HOST, value: "127.0.0.1"}
          startupProbe:
            exec: &answers
              command: [agenthint-proxy, status, --alive]
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 30
          livenessProbe:
            exec: *answers
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 96Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: agenthint-state, mountPath: /var/lib/agenthint}
      containers:
        - name: agent
          image: your-agent:1.0.0
          env:
            - {name: OPENAI_BASE_URL, value: "http://127.0.0.1:8787/v1"}
      volumes:
        - name: agenthint-state
          emptyDir: {sizeLimit: 256Mi}
