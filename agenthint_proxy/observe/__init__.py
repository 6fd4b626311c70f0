"""Follows each model call, and keeps every failure in doing so away from the relay."""
