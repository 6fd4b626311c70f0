"""Converts what earlier releases have stored. Nothing else knows their formats."""
