"""What to do about a cause, in one line of plain text. Where it is known, that names what to type."""

from agenthint_proxy.cache.explanation import Cause, Explanation, MissEvidence
from agenthint_proxy.cache.misses import MARKER_REACH
from agenthint_proxy.cache.provider import LLAMA_CPP
from agenthint_proxy.facts.amounts import counted, time_span

NAMES_SHOWN = 3
HOUR_S = 3600
CLAUDE_CODE = "claude-code"

_PLAIN = {
    Cause.FIRST_CALL: "there is no earlier call to compare with",
    Cause.NONE: "nothing needs changing",
    Cause.UPSTREAM_CHANGED: "the call goes to another upstream, with its own cache: keep a session on one",
    Cause.MODEL_CHANGED: "the model changes, and each has its own cache: switch only between sessions",
    Cause.COMPACTION: "a summary replaces the history: that is the price of a shorter prompt, not a mistake",
    Cause.TOOLS_REORDERED: "the same tools come in another order: sort them by name",
}
_LONGER_LIFETIME = {
    CLAUDE_CODE: "set CLAUDE_CODE_PROMPT_CACHE_TTL=1h",
    "pi-agent": "set PI_CACHE_RETENTION=long",
}
_NO_EVIDENCE = MissEvidence()

_IN_STREAMS = 'send "stream_options": {"include_usage": true} with streamed calls'
_ON_ENGINES = "start vLLM with --enable-prompt-tokens-details, or SGLang with --enable-cache-report"


def remedy(explanation: Explanation, agent_type: str | None = None) -> str:
    """It has no capital and no full stop, so that it fits into a table or a sentence."""
    evidence = explanation.evidence or _NO_EVIDENCE
    match explanation.cause:
        case Cause.UPSTREAM_CHANGED if evidence.by_gateway:
            return (
                "the gateway sends the call to another host, with its own cache: pin the provider, as with "
                "provider.order in OpenRouter, or turn on its session affinity"
            )
        case Cause.PREFIX_NOT_SHARED:
            return _between_sessions(explanation, agent_type)
        case Cause.TOOLS_CHANGED:
            return _for_tools(explanation)
        case Cause.SYSTEM_CHANGED:
            return f"the system prompt changes{_for_system(explanation, agent_type, 'the last message')}"
        case Cause.PARAMETER_CHANGED:
            return f"{explanation.parameter or 'a parameter'} changes: keep it the same for a whole session"
        case Cause.HISTORY_EDITED:
            return _for_history(explanation, evidence)
        case Cause.NO_CACHE_MARKER:
            return _for_no_marker(evidence, agent_type)
        case Cause.MARKER_MISPLACED:
            return _for_marker(explanation, evidence)
        case Cause.EXPIRED:
            return _for_expiry(evidence, agent_type)
        case Cause.EVICTED:
            return _for_eviction(evidence)
        case Cause.PROVIDER_MISSED:
            return f"the prompt only grows, and the provider misses{_for_provider(evidence)}"
    return _PLAIN[explanation.cause]


def how_to_get_usage(api: str, has_usage: bool) -> str:
    """For calls of this API without cached tokens. `has_usage`: they do have their other counts."""
    return _ON_ENGINES if has_usage or api not in ("chat", "completions") else f"{_IN_STREAMS}; {_ON_ENGINES}"


def _for_tools(explanation: Explanation) -> str:
    which = _changed_tools(explanation)
    if explanation.edited and not (explanation.added or explanation.removed):
        return f"the tools change{which}: keep each description and schema the same, key order included"
    return f"the tools change{which}: offer the same tools from a session's first call to its last"


def _changed_tools(explanation: Explanation) -> str:
    kinds = {"added": explanation.added, "removed": explanation.removed, "edited": explanation.edited}
    changes = "; ".join(f"{_listed(names)} {kind}" for kind, names in kinds.items() if names)
    return f" ({changes})" if changes else ""


def _listed(names: tuple[str, ...]) -> str:
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _between_sessions(explanation: Explanation, agent_type: str | None) -> str:
    lead = "sessions begin almost alike, but"
    if explanation.where and explanation.where.part == "message":
        return f"{lead} only their own text has a cache marker: put a cache_control on the system prompt too"
    if explanation.where and explanation.where.part == "tools":
        if which := _changed_tools(explanation):
            return f"{lead} their tools differ{which}: give them all the same tools"
        return f"{lead} their tools come in another order: sort them by name"
    return (
        f"{lead} their system prompts differ{_for_system(explanation, agent_type, 'the first user message')}"
    )


def _for_system(explanation: Explanation, agent_type: str | None, better_place: str) -> str:
    offset = explanation.where.offset if explanation.where else None
    place = "" if offset is None else f" near character {offset:,}" if offset else " near the start"
    if agent_type == CLAUDE_CODE and offset == 0:
        return f"{place}, where Claude Code puts a value of its own: set CLAUDE_CODE_ATTRIBUTION_HEADER=0"
    if agent_type == CLAUDE_CODE and explanation.cause is Cause.PREFIX_NOT_SHARED:
        return f"{place}: start claude with --exclude-dynamic-system-prompt-sections"
    if explanation.volatile:
        return f"{place}, at what looks like a clock, a counter or an id: move that to {better_place}"
    return f"{place}: keep that text fixed, and put what varies in {better_place}"


def _for_history(explanation: Explanation, evidence: MissEvidence) -> str:
    index, role, tool = explanation.where and explanation.where.index, explanation.role, explanation.tool
    message = "an earlier message" if index is None else f"message {index:,}"
    if role == "tool":
        message += f", a result of {tool or 'a tool'},"
    elif role:
        message += f", the {role}'s call of {tool}," if tool else f", in the role {role},"
    if evidence.reply_changed:
        return f"{message} is not the reply that the server cached: send it back exactly as it came"
    return (
        f"{message} is edited{'' if role else ' or dropped'}: leave what was sent as it is, and only append"
    )


def _for_no_marker(evidence: MissEvidence, agent_type: str | None) -> str:
    if evidence.explicit_mode:
        return (
            'prompt_cache_options.mode is "explicit", and there is no breakpoint: leave out the mode, or add '
            '"prompt_cache_breakpoint": {"mode": "explicit"} to the last block'
        )
    add = 'add "cache_control": {"type": "ephemeral"} to the last block of the last message'
    ask = "start aider with --cache-prompts" if agent_type == "aider" else add
    return f"this model caches only on request: {ask}"


def _for_marker(explanation: Explanation, evidence: MissEvidence) -> str:
    if evidence.blocks_apart:
        return (
            f"a turn adds {evidence.blocks_apart:,} blocks, and a marker reaches back only {MARKER_REACH}: "
            "keep a second cache_control where the last request had its last one"
        )
    index = explanation.where and explanation.where.index
    place = "the system prompt or the tools" if index is None else f"message {index:,}"
    return f"caching stops at the last marker, on {place}: put one on the last block of every request"


def _for_expiry(evidence: MissEvidence, agent_type: str | None) -> str:
    idle_s, lifetime_s = evidence.idle_s or 0, evidence.lifetime_s or 0
    if not lifetime_s:  # release 0.2.0 logged no evidence
        return "the pause outlasts the cache: ask the provider for a longer lifetime"
    lead = f"a pause of {time_span(idle_s)} outlasts the cache's {time_span(lifetime_s)}"
    if lifetime_s >= HOUR_S:
        return f"{lead}: after so long a break, start a new session or compact the old one"
    if lifetime_s >= HOUR_S // 2:
        return (
            f'{lead}: add "prompt_cache_breakpoint": {{"mode": "explicit", "ttl": "12h"}} to the last block, '
            'or for models before gpt-5.6 send "prompt_cache_retention": "24h"'
        )
    longer = _LONGER_LIFETIME.get(agent_type or "", 'add "ttl": "1h" to each cache_control')
    return f"{lead}: {longer}" if idle_s <= HOUR_S else f"{lead}: for pauses of up to an hour, {longer}"


def an_hour_would_do(explanation: Explanation) -> bool:
    evidence = explanation.evidence or _NO_EVIDENCE
    return (evidence.lifetime_s or HOUR_S) < (evidence.idle_s or 0) <= HOUR_S


def _crowd(evidence: MissEvidence) -> str:
    return f"{counted(evidence.calls_between or 0, 'other conversation')} came in between"


def _for_eviction(evidence: MissEvidence) -> str:
    lead, needed, size = _crowd(evidence), evidence.working_set or 0, evidence.cache_tokens
    if size and needed > size:
        return (
            f"{lead}, for a working set of {needed:,} tokens in a cache of {size:,}: start the proxy with "
            "--schedule, or give the server a larger cache"
        )
    return (
        f"{lead}, and took its slot: start llama-server with --slot-prompt-similarity 0, and with a "
        "--cache-ram (in MiB) that holds them all"
    )


def _for_provider(evidence: MissEvidence) -> str:
    if evidence.opens_turn:
        return " from within it, at a new turn: see whether the chat template drops earlier reasoning"
    if evidence.server == LLAMA_CPP:
        return ": see whether llama-server restarted, or the chat template rewrites earlier turns"
    routing = "send a prompt_cache_key to OpenAI, or use --router for a router of your own"
    if evidence.calls_between and evidence.working_set and not evidence.cache_tokens:
        return (
            f"; {_crowd(evidence)}, for a working set of {evidence.working_set:,} tokens: if your "
            f"server's cache is smaller, start the proxy with --schedule; otherwise {routing}"
        )
    return f": the call may have reached another machine, so {routing}"
