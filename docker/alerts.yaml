# Prometheus alert rules. Add this file to rule_files, and tune the shares and times to your traffic.
groups:
  - name: agenthint-proxy
    rules:
      - alert: AgenthintDown
        # A job that had proxies and has none. The first line also holds when there has never been one.
        expr: |
          absent(agenthint_enabled)
            or (count by (job) (max_over_time(agenthint_enabled[1d])) unless on (job) agenthint_enabled)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No proxy can be scraped {{ with $labels.job }}in the job {{ . }}{{ else }}at all{{ end }}.
      - alert: AgenthintReplicaDown
        expr: up == 0 and on (job, instance) max_over_time(agenthint_enabled[1d]) >= 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The proxy at {{ $labels.instance }} cannot be scraped.
      - alert: AgenthintUpstreamDown
        expr: agenthint_upstream_ok == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Many calls to the upstream {{ $labels.upstream }} fail or hang.
      - alert: AgenthintCallsFailing
        expr: |
          sum by (job, upstream) (rate(agenthint_upstream_calls_total{result=~"4xx|5xx|cut|no_answer|bad_reply|timed_out"}[5m]))
            / sum by (job, upstream) (rate(agenthint_upstream_calls_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the calls to the upstream {{ $labels.upstream }} fail.
      - alert: AgenthintSlowFirstToken
        expr: |
          histogram_quantile(0.9,
            sum by (job, le) (rate(agenthint_workload_wait_seconds_bucket{workload="attended"}[5m]))) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One attended call in ten waits over 10 s for its first token.
      - alert: AgenthintCacheLost
        expr: |
          sum by (job, cause) (rate(agenthint_lost_tokens_total{cause!="compaction"}[30m]))
            / on (job) group_left sum by (job) (rate(agenthint_cache_reported_tokens_total[30m])) > 0.2
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 20% of input tokens miss the cache through {{ $labels.cause }}. See agenthint-proxy report.
      - alert: AgenthintInvalidConfiguration
        expr: agenthint_config_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A reload was refused, and the proxy would not start with this file.
      - alert: AgenthintStoreFailing
        expr: agenthint_store_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The store cannot be used, so a restart would lose sessions, and a replica works alone.
