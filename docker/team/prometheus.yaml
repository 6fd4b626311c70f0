global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [/etc/prometheus/alerts.yaml]

# Each proxy is scraped by itself: through the balancer, every scrape would be of another replica.
scrape_configs:
  - job_name: agenthint-proxy
    metrics_path: /agenthint/metrics
    authorization: {credentials_file: /run/secrets/read-token}
    dns_sd_configs:
      - {names: [agenthint-proxy], type: A, port: 8787}
  - job_name: agenthint-scheduler
    metrics_path: /agenthint/metrics
    authorization: {credentials_file: /run/secrets/read-token}
    static_configs:
      - targets: ["scheduler-1:8787", "scheduler-2:8787"]
