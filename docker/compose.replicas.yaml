# A team's whole deployment, before two model servers. docs/deployment.md explains each part.
#   balancer (127.0.0.1:8787) -> three replicas -> router -> a scheduler for each server -> your servers
# Set SERVER_1, SERVER_2, AGENTHINT_READ_TOKEN and AGENTHINT_EVENTS_TOKEN, and then:
#   docker compose -f docker/compose.replicas.yaml up --build
name: agenthint-replicas

x-proxy: &proxy
  build:
    context: ..
    dockerfile: docker/Dockerfile
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 40s

x-tokens: &tokens
  AGENTHINT_READ_TOKEN: ${AGENTHINT_READ_TOKEN:?choose one, for the page and for Prometheus}
  AGENTHINT_EVENTS_TOKEN: ${AGENTHINT_EVENTS_TOKEN:?choose one, for the agents' hooks}

# Its upstream has no /v1, so that the router's checks of /health reach the server too.
x-scheduler: &scheduler
  <<: *proxy
  command: [serve, --schedule]
  extra_hosts: ["host.docker.internal:host-gateway"]

# Compose stops a service before those that it depends on, so each one's open calls can finish.
services:
  balancer:
    image: nginx:1.28-alpine
    volumes: ["./team/nginx.conf:/etc/nginx/nginx.conf:ro"]
    ports: ["127.0.0.1:8787:8787"]
    stop_signal: SIGQUIT # the one on which nginx lets streams finish
    stop_grace_period: 40s
    depends_on:
      agenthint-proxy:
        condition: service_healthy
        restart: true # nginx looks the replicas up once, when it starts

  agenthint-proxy:
    <<: *proxy
    deploy: {replicas: 3}
    volumes: ["./team/proxy.json:/etc/agenthint/proxy.json:ro"]
    environment:
      <<: *tokens
      AGENTHINT_CONFIG: /etc/agenthint/proxy.json
      AGENTHINT_STATE_URL: redis://valkey:6379
    depends_on:
      valkey: {condition: service_healthy}
      router: {condition: service_started}

  valkey:
    image: valkey/valkey:9-alpine
    # Enough for the default limits. Nothing is saved: after a restart the replicas bring their sessions back.
    command: [valkey-server, --maxmemory, 512mb, --maxmemory-policy, noeviction, --save, ""]
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 2s

  router:
    build: {context: team, dockerfile: router.Dockerfile}
    command: >-
      --host 0.0.0.0 --port 30000 --policy sticky_least_loaded
      --worker-urls http://scheduler-1:8787 http://scheduler-2:8787
      --worker-startup-check-interval 1 --listen-backlog 4096
    restart: unless-stopped # it gives up on servers that take over 10 minutes to start
    stop_grace_period: 40s
    depends_on:
      scheduler-1: {condition: service_healthy}
      scheduler-2: {condition: service_healthy}

  scheduler-1:
    <<: *scheduler
    environment:
      <<: *tokens
      AGENTHINT_UPSTREAM: ${SERVER_1:?set it to a model server's address without /v1, such as http://host.docker.internal:8000}

  scheduler-2:
    <<: *scheduler
    environment:
      <<: *tokens
      AGENTHINT_UPSTREAM: ${SERVER_2:?set it to another model server's address}

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./team/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yaml:/etc/prometheus/alerts.yaml:ro
    secrets: [read-token]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    volumes:
      - ./team/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/agenthint.yaml:ro
      - ./team/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/agenthint.yaml:ro
      - ./team/dashboard.json:/etc/grafana/dashboards/agenthint.json:ro
    ports: ["127.0.0.1:3000:3000"]

secrets:
  read-token: {environment: AGENTHINT_READ_TOKEN}
