"""The configuration as Python's keywords give it: the same keys, in snake case."""

import os
import re
from collections.abc import Mapping

from pydantic.alias_generators import to_camel, to_snake

from agenthint_proxy.config.errors import ConfigError
from agenthint_proxy.config.loading import Settings, from_file, layered


def from_keywords(path: str | None, keywords: Mapping[str, object]) -> Settings:
    """A keyword beats the file. The variables that configure `serve` are not read."""
    written = from_file(path)
    try:
        return Settings(layered(written, _as_in_a_file(keywords)), path or "keywords")
    except ConfigError as error:
        message = re.sub(r"\b[a-z]+([A-Z][a-z]*)+\b", lambda key: to_snake(key[0]), str(error))
        raise ConfigError(message.replace("a JSON object", "a dict")) from None


def _as_in_a_file(keywords: Mapping[str, object], are_names: bool = False) -> dict[str, object]:
    members = {}
    for key, value in keywords.items():
        if isinstance(value, Mapping):
            value = _as_in_a_file(value, are_names=key in ("upstreams", "label_headers") and not are_names)
        elif isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif isinstance(value, tuple | set):
            value = list(value)
        members[key if are_names else to_camel(str(key))] = value
    return members
