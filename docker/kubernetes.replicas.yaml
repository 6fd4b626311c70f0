# A team's whole deployment, at http://agenthint-proxy:8787/v1. docs/deployment.md explains each part.
#   Service -> three replicas -> router -> a scheduler in each model server's pod
# Replace the images and the model. It needs a Valkey of your own, and this secret:
#   kubectl create secret generic agenthint-proxy --from-literal=state-url=redis://:PASSWORD@valkey:6379 \
#     --from-literal=read-token=CHOOSE-ONE --from-literal=events-token=CHOOSE-ANOTHER
# team/kubernetes.monitoring.yaml adds the scraping.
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
      volumes:
        - {name: config, configMap: {name: agenthint-proxy}}
      containers:
        - name: agenthint-proxy
          image: agenthint-proxy:0.3.0
          ports:
            - {name: http, containerPort: 8787}
          env:
            - {name: AGENTHINT_CONFIG, value: /etc/agenthint/proxy.json}
            - name: AGENTHINT_STATE_URL
              valueFrom:
                secretKeyRef: {name: agenthint-proxy, key: state-url}
            - name: AGENTHINT_READ_TOKEN
              valueFrom:
                secretKeyRef: {name: agenthint-proxy, key: read-token}
            - name: AGENTHINT_EVENTS_TOKEN
              valueFrom:
                secretKeyRef: {name: agenthint-proxy, key: events-token}
          volumeMounts:
            - {name: config, mountPath: /etc/agenthint, readOnly: true}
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
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: agenthint-proxy
data:
  proxy.json: |
    {
      "upstream": "http://router:30000/v1",
      "upstreams": {
        "batch": {"url": "http://router:30000/v1", "attended": false}
      },
      "router": "vllm-router",
      "routerPriority": true,
      "tenantHeader": "X-Team",
      "labelHeaders": {"team": "X-Team", "step": "X-Step"},
      "logCalls": true
    }
---
# One router, because it keeps in its own memory which server has which session.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: router
spec:
  replicas: 1
  selector:
    matchLabels: {app: router}
  template:
    metadata:
      labels: {app: router}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      containers:
        - name: router
          image: vllm-router:0.2.0 # built from team/router.Dockerfile
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          args:
            [--host, 0.0.0.0, --port, "30000", --policy, sticky_least_loaded,
             --worker-urls, "http://server-0.server.$(NAMESPACE).svc:8787", "http://server-1.server.$(NAMESPACE).svc:8787",
             --worker-startup-check-interval, "1", --listen-backlog, "4096"]
          ports:
            - {name: http, containerPort: 30000}
          readinessProbe:
            httpGet: {path: /readiness, port: http}
---
apiVersion: v1
kind: Service
metadata:
  name: router
spec:
  selector: {app: router}
  ports:
    - {name: http, port: 30000, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: server
spec:
  replicas: 2 # the router's --worker-urls names each
  serviceName: server
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: server}
  template:
    metadata:
      labels: {app: server}
    spec:
      terminationGracePeriodSeconds: 60
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        fsGroup: 10001
      volumes:
        - {name: scheduler-state, emptyDir: {sizeLimit: 256Mi}}
        - {name: shared-memory, emptyDir: {medium: Memory}}
      containers:
        - name: scheduler
          image: agenthint-proxy:0.3.0
          args: [serve, --schedule]
          ports:
            - {name: http, containerPort: 8787}
          env:
            - {name: AGENTHINT_UPSTREAM, value: "http://127.0.0.1:8000"} # no /v1, so that /health passes
            - name: AGENTHINT_READ_TOKEN
              valueFrom:
                secretKeyRef: {name: agenthint-proxy, key: read-token}
          readinessProbe:
            httpGet: {path: /health, port: http} # relayed, so it is the model server's own
          livenessProbe:
            httpGet: {path: /agenthint/healthz, port: http}
            timeoutSeconds: 5
          volumeMounts:
            - {name: scheduler-state, mountPath: /var/lib/agenthint}
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
        - name: vllm
          image: vllm/vllm-openai:v0.36.0
          args: [YOUR-MODEL, --host, 127.0.0.1, --scheduling-policy, priority, --enable-prompt-tokens-details]
          lifecycle:
            preStop:
              exec: {command: [sleep, "30"]} # the scheduler's open calls finish first
          volumeMounts:
            - {name: shared-memory, mountPath: /dev/shm}
          resources:
            limits: {nvidia.com/gpu: 1}
---
apiVersion: v1
kind: Service
metadata:
  name: server
spec:
  clusterIP: None
  selector: {app: server}
  ports:
    - {name: http, port: 8787, targetPort: http}
