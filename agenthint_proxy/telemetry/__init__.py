"""What the proxy tells its operator: logs, counters, metrics and reports."""
