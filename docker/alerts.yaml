# Prometheus alert rules. Add this file to rule_files, and tune the shares and times to your traffic.
groups:
  - name: agenthint-proxy
    rules:
      - alert: AgenthintUpstreamDown
        expr: agenthint_upstream_ok == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Calls to the upstream {{ $labels.upstream }} keep failing.
      - alert: AgenthintCallsFailing
        expr: |
          sum by (job, upstream) (rate(agenthint_upstream_calls_total{result=~"4xx|5xx|cut|no_answer"}[5m]))
            / sum by (job, upstream) (rate(agenthint_upstream_calls_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the calls to the upstream {{ $labels.upstream }} fail.
      - alert: AgenthintSlowFirstToken
        expr: |
          histogram_quantile(0.9, sum by (job, le) (rate(agenthint_time_to_first_token_seconds_bucket[5m]))) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One call in ten waits over 10 s for its first token.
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
