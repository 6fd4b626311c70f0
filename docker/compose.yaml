# AGENTHINT_UPSTREAM=http://host.docker.internal:8000/v1 MODEL=my-model AGENTHINT_CONTROL_TOKEN=choose-one \
#   docker compose -f docker/compose.yaml up --build
services:
  agenthint-proxy:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    image: agenthint-proxy
    environment:
      AGENTHINT_UPSTREAM: ${AGENTHINT_UPSTREAM:?set it to the provider's base URL}
      AGENTHINT_CONTROL_TOKEN: ${AGENTHINT_CONTROL_TOKEN:-}
      AGENTHINT_EVENTS_TOKEN: ${AGENTHINT_EVENTS_TOKEN:-}
    ports:
      - 127.0.0.1:8787:8787
    extra_hosts:
      - host.docker.internal:host-gateway
    volumes:
      - state:/var/lib/agenthint
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 35s # the proxy gives open streams 25 s

  # Put your own agent here. It needs only OPENAI_BASE_URL; the other two are for events and hooks.
  agent:
    image: python:3.13-slim
    command: ["python", "/example_agent.py"]
    volumes:
      - ./example_agent.py:/example_agent.py:ro
    environment:
      OPENAI_BASE_URL: http://agenthint-proxy:8787/v1
      AGENTHINT_URL: http://agenthint-proxy:8787
      AGENTHINT_EVENTS_TOKEN: ${AGENTHINT_EVENTS_TOKEN:-}
      OPENAI_API_KEY: ${OPENAI_API_KEY:-none}
      MODEL: ${MODEL:-default}
    depends_on:
      agenthint-proxy:
        condition: service_healthy

volumes:
  state:
