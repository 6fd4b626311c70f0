"""Which keys a running proxy can take anew. A key that is not listed here needs a restart."""

from typing import TypeVar

from agenthint_proxy.config.keys import Config, Section, UpstreamKeys

_RELOADABLE = {
    *(field.alias for field in UpstreamKeys.model_fields.values()),
    *("$schema", "upstream", "upstreams", "allowedHosts", "logLevel", "logCalls", "agentType", "priority"),
    *("cacheControl", "cacheTtlS", "cacheTtlRule", "prediction", "reporting"),
    *("pauseAfterMs", "toolPauseAfterMs", "suspendAfterMs", "finalizeAfterMs"),
    *("humanApprovalWaitMs", "humanInputWaitMs"),
    *("limits.maxRequestBytes", "limits.maxInspectBytes", "limits.maxControlBytes", "limits.maxHookBytes"),
    *("limits.connectTimeoutMs", "limits.upstreamIdleMs", "limits.upstreamKeepAliveMs"),
    *("limits.drainDelayMs", "limits.shutdownGraceMs"),
}

Keys = TypeVar("Keys", bound=Section)


def reloaded(running: Config, read: Config) -> tuple[Config, list[str]]:
    """What is in force after a reload, and the changed keys that wait for a restart."""
    waiting: list[str] = []

    def in_force(old: Keys, new: Keys, prefix: str = "") -> Keys:
        kept = {}
        for name, field in type(old).model_fields.items():
            key, before, after = f"{prefix}{field.alias}", getattr(old, name), getattr(new, name)
            if before == after or key in _RELOADABLE:
                continue
            if isinstance(before, Section):
                kept[name] = in_force(before, after, f"{key}.")
            else:
                kept[name] = before
                waiting.append(key)
        return new.model_copy(update=kept)

    return in_force(running, read), waiting
