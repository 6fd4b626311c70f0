"""Apart from `loading.py`, so that a command can catch it without importing pydantic."""


class ConfigError(Exception):
    """Something the user must put right, said in one line."""
