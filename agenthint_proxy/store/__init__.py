"""Keeps sessions, statistics and the call log: in `sqlite/` for one proxy, and in `valkey/` for replicas."""
