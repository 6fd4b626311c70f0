"""What differs between two outlines, in the order in which providers render a prompt."""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import compress, count, islice
from operator import ne
from typing import NamedTuple

from msgspec.structs import replace

from agenthint_proxy.apis import inspection
from agenthint_proxy.apis.errors import Unreadable
from agenthint_proxy.apis.request_text import RequestText
from agenthint_proxy.cache.explanation import Cause, Explanation, Where
from agenthint_proxy.facts.outline import (
    BY_MODEL,
    HASH_SIZE,
    NO_STAMP,
    SPAN_SIZE,
    SUMMARISES,
    Details,
    Opening,
    Outline,
    SentPrompt,
    Tools,
    span_start,
)
from agenthint_proxy.facts.request import Prompt

MAX_NAMES = 64  # in each of `added`, `removed` and `edited`
MAX_PLACES = 4  # in the system text, and again among the messages
SUMMARY_WITHIN = 64  # messages of the first difference
SHORTEST_OPENING = 1000  # bytes; less is not worth sharing between sessions

_IN_TOOLS = Where("tools")


class Difference(NamedTuple):
    explanation: Explanation
    begins_by: int = 0
    """No more bytes of the prompt than this can stand before it. 0 when that is not known."""
    ends_by: int = 0
    """For system text that differs over a long stretch, the same for that stretch's end."""
    key: str = ""
    """The same for a difference that comes again at the next call."""


def outline_after(earlier: SentPrompt | None, prompt: Prompt) -> Outline | None:
    """The prompt's outline, with what can be learned only while its text is at hand."""
    outline = prompt.outline
    if prompt.flat and outline and earlier and earlier.outline.flat:
        return replace(outline, extends_flat=prompt.flat.starts_with(earlier.outline.flat))
    if outline is None or not isinstance(prompt.source, RequestText):
        return outline
    if earlier is None:
        if outline.tools.size + outline.opening.size < SHORTEST_OPENING:
            return outline
    elif not earlier.reply and outline.messages.startswith(earlier.outline.messages):
        return outline
    try:
        details = _details(earlier, outline, prompt.source)
    except Unreadable:
        return outline
    return replace(outline, details=details) if details else outline


def _details(earlier: SentPrompt | None, new: Outline, text: RequestText) -> Details | None:
    if earlier is None:
        return Details(sentences=inspection.system_sentences(text))
    old = earlier.outline
    if not inspection.has_messages_at_hand(text):
        return None
    if edits := _edits(old, new):
        return Details(tuple([inspection.note_on(text, *edit) for edit in edits]))
    if earlier.reply and old.is_whole and new.is_whole:
        index = len(old.messages) // HASH_SIZE
        if inspection.returned_form(text, index) not in (0, earlier.reply[0]):
            return Details(changed_reply=inspection.note_on(text, index, is_dropped=False))
    return None


def differences(old: Outline, new: Outline) -> list[Difference]:
    # Nearly always it has only grown, and the reader has handed out the same objects again.
    is_alike = old.tools is new.tools and old.opening is new.opening and old.parameters == new.parameters
    if is_alike and not new.flat and new.messages.startswith(old.messages):
        return []
    found = differences_in_opening(old, new)
    if not found and _has_other_system_messages(old, new):
        found.append(Difference(Explanation(Cause.SYSTEM_CHANGED, where=Where("system"))))
    return [*found, *_in_parameters(old, new), *_in_messages(old, new)]


def differences_in_opening(old: Outline, new: Outline) -> list[Difference]:
    """A provider that holds a history holds its system messages too, but not its instructions."""
    both_whole, found = old.is_whole and new.is_whole, []
    offered = _in_tools(old.opening.tools, new.opening.tools) if both_whole else None
    if in_tools := _in_tools(old.tools, new.tools) or offered:
        found.append(
            Difference(
                in_tools, _opening_size(old, new), key=f"{in_tools.cause}:{','.join(in_tools.edited[:1])}"
            )
        )
    if both_whole or old.opening.instructions != new.opening.instructions:
        found += islice(_in_system(old.opening, new.opening, max(old.tools.size, new.tools.size)), MAX_PLACES)
    return found


def _opening_size(old: Outline, new: Outline) -> int:
    """Some templates put the tools and the parameters after the system text."""
    return max(old.tools.size + old.opening.size, new.tools.size + new.opening.size)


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


def _has_other_system_messages(old: Outline, new: Outline) -> bool:
    """Their roles differ, or their text past the last span."""
    return old.opening.instructions != new.opening.instructions or (
        old.is_whole
        and new.is_whole
        and old.messages[: old.leading * HASH_SIZE] != new.messages[: new.leading * HASH_SIZE]
    )


def _in_system(old: Opening, new: Opening, tools_size: int) -> Iterator[Difference]:
    """One for each run of spans that differ. After a change in length, that is all the rest."""
    if old.spans == new.spans:
        return
    before, after = (array("I", each.spans)[:: SPAN_SIZE // HASH_SIZE] for each in (old, new))
    differs = bytes(map(ne, before, after)) + b"\1" * abs(len(before) - len(after)) + b"\0"
    bytes_per_character, end = new.size / (new.characters or 1), 0
    while (first := differs.find(1, end)) >= 0:
        end = differs.find(0, first)
        where = Where("system", offset=span_start(first))
        begins_by, ends_by = (
            tools_size + round(min(span_start(at), new.characters) * bytes_per_character)
            for at in (first + 1, end)
        )
        explanation = Explanation(Cause.SYSTEM_CHANGED, where=where, volatile=_is_volatile(old, new, first))
        yield Difference(explanation, begins_by, ends_by, f"system:{first}")


def _is_volatile(old: Opening, new: Opening, number: int) -> bool:
    """Only the span's numbers and ids differ, or it has a stamp that has not merely moved into it."""
    was, now = old.span(number), new.span(number)
    if not now.exact or was.wording == now.wording:
        return bool(now.exact)
    later = range(number, len(old.spans) // SPAN_SIZE)
    return now.stamp != NO_STAMP and all(old.span(each).stamp != now.stamp for each in later)


def _in_parameters(old: Outline, new: Outline) -> list[Difference]:
    if old.parameters == new.parameters:
        return []
    names = {each.partition("=")[0] for each in set(old.parameters.split()) ^ set(new.parameters.split())}
    return [
        Difference(Explanation(Cause.PARAMETER_CHANGED, parameter=name), _opening_size(old, new), key=name)
        for name in sorted(names)
    ]


def _edits(old: Outline, new: Outline) -> list[tuple[int, bool]]:
    """Where each run of the old messages begins that is not there as it was, and whether it was dropped."""
    if old.held != new.held or old.in_conversation or new.in_conversation:
        return []
    leading = new.leading
    before, after = old.messages[old.leading * HASH_SIZE :], new.messages[leading * HASH_SIZE :]
    if after.startswith(before):
        return []
    counts = range(1, len(before) // HASH_SIZE + 1)
    first = bisect_left(counts, True, key=lambda count: not after.startswith(before[: count * HASH_SIZE]))
    # Words of the model's that end a request are the start of its reply, and come back completed.
    at = first * HASH_SIZE
    if first == len(counts) - 1 and before[at : at + 1] == after[at : at + 1] == BY_MODEL:
        return []
    was, now = array("I", before[at:]), array("I", after[at:])
    if not now or now[0] in was:
        return [(leading + first, True)]
    # Further places can be told only while the messages around them have kept theirs.
    later = islice(compress(count(), map(ne, was, now)), 1, 4 * MAX_PLACES)
    starts = [place for place in later if was[place - 1] == now[place - 1]][: MAX_PLACES - 1]
    return [(leading + first + place, now[place] in was) for place in (0, *starts)]


def _in_messages(old: Outline, new: Outline) -> list[Difference]:
    if old.flat or new.flat:
        return (
            []
            if new.extends_flat
            else [Difference(Explanation(Cause.HISTORY_EDITED, where=Where("message")))]
        )
    if not (new.details and new.details.edits):
        return [
            Difference(Explanation(Cause.HISTORY_EDITED, where=Where("message", at)))
            for at, _ in _edits(old, new)
        ]
    return [
        Difference(
            Explanation(
                Cause.HISTORY_EDITED, where=Where("message", note.index), role=note.role, tool=note.tool
            ),
            note.end,
        )
        for note in new.details.edits
    ]


def summary_replaces_history(old: Outline, new: Outline) -> bool:
    """The list is shorter, and a new message that calls itself a summary stands where the old ones began."""
    if len(new.messages) >= len(old.messages) or not (edits := _edits(old, new)):
        return False
    at = edits[0][0] * HASH_SIZE
    # The last message is left out: it may be a person's request for a summary.
    for digest in _digests(new.messages[at:-HASH_SIZE][: SUMMARY_WITHIN * HASH_SIZE]):
        if digest[:1] == SUMMARISES and digest not in old.messages:
            return True
        if digest[:1] == BY_MODEL:
            break
    return False
