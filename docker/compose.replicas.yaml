# Three replicas that act as one proxy, on 127.0.0.1:8787.
# AGENTHINT_UPSTREAM=http://host.docker.internal:8000/v1 AGENTHINT_CONTROL_TOKEN=choose-one \
#   docker compose -f docker/compose.replicas.yaml up --build
name: agenthint-replicas
services:
  valkey:
    image: valkey/valkey:9-alpine
    # Enough for the default limits. Nothing is saved: after a restart the replicas bring their sessions back.
    command: [valkey-server, --maxmemory, 512mb, --maxmemory-policy, noeviction, --save, ""]
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 2s

  agenthint-proxy:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    deploy:
      replicas: 3
    environment:
      AGENTHINT_UPSTREAM: ${AGENTHINT_UPSTREAM:?set it to the provider's base URL}
      AGENTHINT_CONTROL_TOKEN: ${AGENTHINT_CONTROL_TOKEN:-}
      AGENTHINT_STATE_URL: redis://valkey:6379
    extra_hosts:
      - host.docker.internal:host-gateway
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 40s
    depends_on:
      valkey:
        condition: service_healthy

  # Any load balancer will do, with no stickiness. This one passes connections on as they are.
  balancer:
    image: nginx:1.28-alpine
    configs:
      - {source: balancer, target: /etc/nginx/nginx.conf}
    ports:
      - 127.0.0.1:8787:8787
    depends_on:
      agenthint-proxy:
        condition: service_healthy
        restart: true # nginx looks the replicas up once, when it starts

configs:
  balancer:
    content: |
      events { worker_connections 4096; }
      stream {
        upstream replicas { server agenthint-proxy:8787; }
        server { listen 8787; proxy_pass replicas; proxy_timeout 1h; }
      }
