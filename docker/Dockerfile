# Build from the repository's root: docker build -f docker/Dockerfile -t agenthint-proxy .
FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY agenthint_proxy agenthint_proxy
RUN python -m venv /opt/agenthint && /opt/agenthint/bin/pip install --no-cache-dir '.[valkey]'

FROM python:3.13-slim
RUN install -d -o 10001 -g 10001 -m 0700 /var/lib/agenthint
COPY --from=build /opt/agenthint /opt/agenthint
ENV PATH=/opt/agenthint/bin:$PATH
ENV AGENTHINT_HOST=0.0.0.0
ENV AGENTHINT_PORT=8787
ENV AGENTHINT_STATE_DIR=/var/lib/agenthint
ENV PYTHONDONTWRITEBYTECODE=1
USER 10001:10001
VOLUME /var/lib/agenthint
EXPOSE 8787
# Not --check, which follows the upstream: restarting the proxy would not mend a provider.
HEALTHCHECK --interval=10s --timeout=3s --start-period=5s CMD ["agenthint-proxy", "status", "--alive"]
# In exec form the proxy is process 1 and gets SIGTERM itself.
ENTRYPOINT ["agenthint-proxy"]
CMD ["serve"]
