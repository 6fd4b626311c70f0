"""What is valid in a configuration, but is unlikely to be what was meant."""

from collections.abc import Iterator

from pydantic.alias_generators import to_camel

from agenthint_proxy.config.environment import variable
from agenthint_proxy.config.keys import SECRET_KEYS, Config


def warnings_about(config: Config) -> Iterator[str]:
    """No variable's name is quoted, as a key is sometimes written in its place."""
    for key in SECRET_KEYS:
        if getattr(config, key) and not config.upstream:
            yield f"{to_camel(key)} is unused: a named upstream takes it only from its own entry"
        for name, own in config.by_upstream().items():
            if getattr(own, key) and not variable(getattr(own, key)).strip():
                yield f"the variable in {to_camel(key)} is not set, so the upstream {name} gets no token"
