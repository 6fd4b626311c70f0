"""What to do about a cause, in one line of plain text."""

from agenthint_proxy.cache.explanation import Cause, Explanation

NAMES_SHOWN = 3

_WITHOUT_PLACE = {
    Cause.FIRST_CALL: "there is no earlier call to compare with",
    Cause.NONE: "nothing needs changing",
    Cause.UPSTREAM_CHANGED: "the call goes to another upstream, with its own cache: keep a session on one",
    Cause.MODEL_CHANGED: "the model changes, and each has its own cache: switch only between sessions",
    Cause.COMPACTION: "a summary replaces the history: that is the price of a shorter prompt, not a mistake",
    Cause.TOOLS_REORDERED: "the same tools come in another order: sort them by name",
    Cause.NO_CACHE_MARKER: "no request asks for caching: add cache_control to the request or its last block",
    Cause.EXPIRED: "the pause outlasts the cache: ask the provider for a longer lifetime",
    Cause.PROVIDER_MISSED: (
        "the prompt only grows, and the provider misses: check routing, cache size, markers and chat template"
    ),
}

_IN_STREAMS = "send stream_options.include_usage with streamed calls"
_ON_ENGINES = "start vLLM with --enable-prompt-tokens-details, or SGLang with --enable-cache-report"


def remedy(explanation: Explanation) -> str:
    """It has no capital and no full stop, so that it fits into a table or a sentence."""
    match explanation.cause:
        case Cause.TOOLS_CHANGED:
            return _for_tools(explanation)
        case Cause.SYSTEM_CHANGED:
            return _for_system(explanation)
        case Cause.PARAMETER_CHANGED:
            return f"{explanation.parameter or 'a parameter'} changes: keep it the same for a whole session"
        case Cause.HISTORY_EDITED:
            index = explanation.where.index if explanation.where else None
            message = "an earlier message" if index is None else f"message {index:,}"
            return f"{message} is edited or dropped: leave what was sent as it is, and only append"
    return _WITHOUT_PLACE[explanation.cause]


def how_to_get_usage(api: str) -> str:
    """For calls of this API whose provider reports no cached tokens."""
    return f"{_IN_STREAMS}; {_ON_ENGINES}" if api in ("chat", "completions") else _ON_ENGINES


def _for_tools(explanation: Explanation) -> str:
    kinds = {"added": explanation.added, "removed": explanation.removed, "edited": explanation.edited}
    changes = "; ".join(f"{_listed(names)} {kind}" for kind, names in kinds.items() if names)
    which = f" ({changes})" if changes else ""
    if explanation.edited and not (explanation.added or explanation.removed):
        return f"the tools change{which}: keep each description and schema the same, key order included"
    return f"the tools change{which}: offer the same tools from a session's first call to its last"


def _listed(names: tuple[str, ...]) -> str:
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _for_system(explanation: Explanation) -> str:
    offset = explanation.where.offset if explanation.where else None
    place = "" if offset is None else f" near character {offset:,}" if offset else " near its start"
    if explanation.volatile:
        return (
            f"the system prompt changes{place}, at what looks like a clock, a counter or an id: "
            "move that to the last message"
        )
    return f"the system prompt changes{place}: keep it fixed, and put what changes in a new message"
