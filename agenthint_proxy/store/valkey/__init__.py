"""Shares sessions, statistics and the call log between replicas, through Valkey or Redis."""
