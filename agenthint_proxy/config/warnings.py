"""What is valid in a configuration, but is unlikely to be what was meant."""

from collections.abc import Iterator

from pydantic.alias_generators import to_camel

from agenthint_proxy.config.environment import setting_in
from agenthint_proxy.config.keys import SECRET_KEYS, Config


def warnings_about(config: Config) -> Iterator[str]:
    """No variable's name is quoted, as a key is sometimes written in its place."""
    for key in SECRET_KEYS:
        if getattr(config, key) and not config.upstream:
            yield f"{to_camel(key)} is unused: a named upstream takes it only from its own entry"
        for name, own in config.by_upstream().items():
            if getattr(own, key) and not setting_in(getattr(own, key)):
                yield f"the variable in {to_camel(key)} is not set, so the upstream {name} gets no token"
    for name, own in config.by_upstream().items():
        if cause := _idle_priority_setting(own):
            yield f"at the upstream {name}, {cause}"
    if config.lineage:
        yield (
            "lineage has no effect, as one proxy serves many sessions:"
            " declare a parent with the header X-Agent-Parent-Session, or the event session_start"
        )


def _idle_priority_setting(config: Config) -> str | None:
    """Which of an upstream's priority settings changes nothing that its router reads, and why."""
    own, preset = config.router_headers, config.router_preset
    if not config.enabled:
        return None
    if not config.priority and (config.router_priority or own.priority):
        key = "routerHeaders.priority" if own.priority else "routerPriority"
        return f"{key} has no effect while priority is false"
    if own.priority:
        return None
    if config.router_priority and not preset.priority:
        cause = f"{config.router} has no priority header" if config.router else "no router is set"
        return f"routerPriority has no effect: {cause}; routerHeaders.priority names one"
    if own.priority_order == "lowerFirst":
        return "routerHeaders.priorityOrder has no effect without routerHeaders.priority"
    if not config.attended and preset.priority and not config.router_priority:
        return f"{config.router} ranks unattended calls like any other unless routerPriority is true"
    return None
