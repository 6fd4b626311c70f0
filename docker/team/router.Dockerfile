FROM python:3.13-slim
RUN pip install --no-cache-dir vllm-router==0.2.0
USER 10001:10001
EXPOSE 30000
ENTRYPOINT ["vllm-router"]
