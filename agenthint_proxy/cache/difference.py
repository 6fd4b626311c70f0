"""The first change between two outlines, in the order in which providers render a prompt."""

from bisect import bisect_left
from collections import defaultdict

from msgspec.structs import replace

from agenthint_proxy.cache.explanation import Cause, Explanation, Where
from agenthint_proxy.facts.outline import (
    BY_MODEL,
    HASH_SIZE,
    NO_STAMP,
    SPAN_SIZE,
    SUMMARISES,
    Opening,
    Outline,
    SentPrompt,
    Tools,
    span_bounds,
)
from agenthint_proxy.facts.request import Prompt

MAX_NAMES = 64  # in each of `added`, `removed` and `edited`
SUMMARY_WITHIN = 64  # messages of the first difference

_IN_TOOLS = Where("tools")


def outline_after(earlier: SentPrompt | None, prompt: Prompt) -> Outline | None:
    """The prompt's outline, with what can be learned only while its text is at hand."""
    if prompt.flat and prompt.outline and earlier and earlier.outline.flat:
        return replace(prompt.outline, extends_flat=prompt.flat.starts_with(earlier.outline.flat))
    return prompt.outline


def first_change(old: Outline, new: Outline) -> Explanation | None:
    # Nearly always it has only grown, and the reader has handed out the same objects again.
    is_alike = old.tools is new.tools and old.opening is new.opening and old.parameters == new.parameters
    if is_alike and not new.flat and new.messages.startswith(old.messages):
        return None
    both_whole = old.is_whole and new.is_whole
    return (
        _in_tools(old.tools, new.tools)
        or (_in_tools(old.opening.tools, new.opening.tools) if both_whole else None)
        or _in_system(old, new, both_whole)
        or _in_parameters(old.parameters, new.parameters)
        or _in_messages(old, new)
    )


def _digests(joined: bytes) -> list[bytes]:
    return [joined[at : at + HASH_SIZE] for at in range(0, len(joined), HASH_SIZE)]


def _in_tools(old: Tools, new: Tools) -> Explanation | None:
    if old.digests == new.digests:
        return None
    if any(tools.digests and not tools.names for tools in (old, new)):
        return Explanation(Cause.TOOLS_CHANGED, where=_IN_TOOLS)
    before, after = _by_name(old), _by_name(new)
    if before == after:
        return Explanation(Cause.TOOLS_REORDERED, where=_IN_TOOLS)
    added = tuple(name for name in after if name not in before)
    removed = tuple(name for name in before if name not in after)
    edited = tuple(name for name in after if name in before and before[name] != after[name])
    added, removed, edited = added[:MAX_NAMES], removed[:MAX_NAMES], edited[:MAX_NAMES]
    return Explanation(Cause.TOOLS_CHANGED, None, _IN_TOOLS, added, removed, edited)


def _by_name(tools: Tools) -> dict[str, list[bytes]]:
    """Several tools may share a name: all those whose names cannot be shown do."""
    found = defaultdict(list)
    for name, digest in zip(tools.names.split(), _digests(tools.digests), strict=True):
        found[name].append(digest)
    return {name: sorted(digests) for name, digests in found.items()}


def _in_system(old: Outline, new: Outline, both_whole: bool) -> Explanation | None:
    """A provider that holds a history holds its system messages too, but not its instructions."""
    if old.opening.instructions == new.opening.instructions and not (
        both_whole and old.messages[: old.leading * HASH_SIZE] != new.messages[: new.leading * HASH_SIZE]
    ):
        return None
    offset, volatile = _first_difference(old.opening, new.opening)
    return Explanation(Cause.SYSTEM_CHANGED, where=Where("system", offset=offset), volatile=volatile)


def _first_difference(old: Opening, new: Opening) -> tuple[int | None, bool]:
    for at, (offset, _) in zip(
        range(0, max(len(old.spans), len(new.spans)), SPAN_SIZE), span_bounds(), strict=False
    ):
        if old.spans[at : at + HASH_SIZE] != new.spans[at : at + HASH_SIZE]:
            return offset, _is_volatile(old, new, at // SPAN_SIZE)
    return None, False  # the spans are the same, and their roles or messages are not


def _is_volatile(old: Opening, new: Opening, number: int) -> bool:
    """Only the span's numbers and ids differ, or it has a stamp that has not merely moved into it."""
    was, now = old.span(number), new.span(number)
    if not now.exact or was.wording == now.wording:
        return bool(now.exact)
    later = range(number, len(old.spans) // SPAN_SIZE)
    return now.stamp != NO_STAMP and all(old.span(each).stamp != now.stamp for each in later)


def _in_parameters(old: str, new: str) -> Explanation | None:
    if old == new:
        return None
    name = min(set(old.split()) ^ set(new.split())).partition("=")[0]
    return Explanation(Cause.PARAMETER_CHANGED, parameter=name)


def _first_edit(old: Outline, new: Outline) -> int | None:
    """The place of the first of the old messages that is not there as it was."""
    before, after = old.messages, new.messages
    if old.held != new.held or old.in_conversation or new.in_conversation or after.startswith(before):
        return None
    counts = range(1, len(before) // HASH_SIZE + 1)
    index = bisect_left(counts, True, key=lambda count: not after.startswith(before[: count * HASH_SIZE]))
    # Words of the model's that end a request are the start of its reply, and come back completed.
    at = index * HASH_SIZE
    is_prefill = index == len(counts) - 1 and before[at : at + 1] == after[at : at + 1] == BY_MODEL
    return None if is_prefill else index


def _in_messages(old: Outline, new: Outline) -> Explanation | None:
    if old.flat or new.flat:
        return None if new.extends_flat else Explanation(Cause.HISTORY_EDITED, where=Where("message"))
    index = _first_edit(old, new)
    return None if index is None else Explanation(Cause.HISTORY_EDITED, where=Where("message", index))


def summary_replaces_history(old: Outline, new: Outline) -> bool:
    """The list is shorter, and a new message that calls itself a summary stands where the old ones began."""
    if len(new.messages) >= len(old.messages) or (index := _first_edit(old, new)) is None:
        return False
    at = index * HASH_SIZE
    # The last message is left out: it may be a person's request for a summary.
    for digest in _digests(new.messages[at:-HASH_SIZE][: SUMMARY_WITHIN * HASH_SIZE]):
        if digest[:1] == SUMMARISES and digest not in old.messages:
            return True
        if digest[:1] == BY_MODEL:
            break
    return False
