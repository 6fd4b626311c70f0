"""What differs between two outlines, in the order in which providers render a prompt."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import compress, count, islice, starmap, zip_longest
from operator import ne

from msgspec import Struct

from agenthint_proxy.cache.explanation import Cause, Explanation, Where
from agenthint_proxy.facts.details import NO_DETAILS, Details, MessageNote
from agenthint_proxy.facts.history import common_length
from agenthint_proxy.facts.outline import (
    BY_MODEL,
    HASH_SIZE,
    NO_STAMP,
    SPAN_SIZE,
    SUMMARISES,
    Outline,
    SystemText,
    Tools,
    span_start,
)

MAX_NAMES = 64  # in each of `added`, `removed` and `edited`
MAX_PLACES = 4  # in the system text, and again among the messages
SUMMARY_WITHIN = 64  # messages of the first difference

SOMEWHERE_IN_SYSTEM = Explanation(Cause.SYSTEM_CHANGED, where=Where("system"))
_IN_TOOLS = Where("tools")
_ALL_TRUE = re.compile(b"\1+")


class Difference(Struct, gc=False):
    explanation: Explanation
    begins_by: int = 0
    """No more bytes of the prompt than this can stand before it. 0 when that is not known."""
    ends_by: int = 0
    """For system text that differs over a long stretch, the same for that stretch's end."""
    key: str = ""
    """The same for a difference that comes again at the next call."""


def differences(old: Outline, new: Outline, details: Details = NO_DETAILS) -> list[Difference]:
    is_alike = old.tools == new.tools and old.system == new.system and old.parameters == new.parameters
    if is_alike and not new.flat and new.messages.startswith(old.messages):  # nearly always
        return []
    found = differences_in_opening(old, new)
    if not found and _has_other_system_messages(old, new):
        found.append(Difference(SOMEWHERE_IN_SYSTEM))
    return found + _in_parameters(old, new) + _in_messages(old, new, details)


def differences_in_opening(old: Outline, new: Outline) -> list[Difference]:
    """A provider that holds a history holds its system messages too, but not its instructions."""
    both_whole, found = old.is_whole and new.is_whole, []
    offered = _in_tools(old.system.tools, new.system.tools) if both_whole else None
    if in_tools := _in_tools(old.tools, new.tools) or offered:
        key = f"{in_tools.cause}:{','.join(in_tools.edited[:1])}"
        found.append(Difference(in_tools, _end_of_opening(old, new), key=key))
    if both_whole or old.system.instructions != new.system.instructions:
        found += islice(_in_system(old.system, new.system, max(old.tools.size, new.tools.size)), MAX_PLACES)
    return found


def _end_of_opening(old: Outline, new: Outline) -> int:
    """Some templates put the tools and the parameters after the system text."""
    return max(old.opening_size, new.opening_size)


def _in_tools(old: Tools, new: Tools) -> Explanation | None:
    if old.digests == new.digests:
        return None
    if any(tools.digests and not tools.names for tools in (old, new)):
        return Explanation(Cause.TOOLS_CHANGED, where=_IN_TOOLS)
    before, after = _by_name(old), _by_name(new)
    if before == after:
        return Explanation(Cause.TOOLS_REORDERED, where=_IN_TOOLS)
    added = tuple(name for name in after if name not in before)[:MAX_NAMES]
    removed = tuple(name for name in before if name not in after)[:MAX_NAMES]
    edited = tuple(name for name in after if name in before and before[name] != after[name])[:MAX_NAMES]
    return Explanation(Cause.TOOLS_CHANGED, None, _IN_TOOLS, added, removed, edited)


def _by_name(tools: Tools) -> dict[str, list[int]]:
    """Several tools may share a name: all those whose names cannot be shown do."""
    found = defaultdict(list)
    for name, digest in zip(tools.names.split(), array("I", tools.digests), strict=True):
        found[name].append(digest)
    return {name: sorted(digests) for name, digests in found.items()}


def _has_other_system_messages(old: Outline, new: Outline) -> bool:
    """Their roles differ, or their text past the last span."""
    before, after = old.messages[: old.leading * HASH_SIZE], new.messages[: new.leading * HASH_SIZE]
    return old.system.instructions != new.system.instructions or (
        old.is_whole and new.is_whole and before != after
    )


def _in_system(old: SystemText, new: SystemText, tools_size: int) -> Iterator[Difference]:
    """One for each run of spans that differ. After a change in length, that is all the rest."""

    def bytes_before(span: int) -> int:
        return tools_size + round(min(span_start(span), new.characters) * new.bytes_per_character)

    step = SPAN_SIZE // HASH_SIZE
    pairs = zip_longest(array("I", old.spans)[::step], array("I", new.spans)[::step])
    for differing in _ALL_TRUE.finditer(bytes(starmap(ne, pairs))):
        first, end = differing.span()
        where = Where("system", offset=span_start(first))
        explanation = Explanation(Cause.SYSTEM_CHANGED, where=where, volatile=_is_volatile(old, new, first))
        yield Difference(explanation, bytes_before(first + 1), bytes_before(end), f"system:{first}")


def _is_volatile(old: SystemText, new: SystemText, number: int) -> bool:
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
        Difference(Explanation(Cause.PARAMETER_CHANGED, parameter=name), _end_of_opening(old, new), key=name)
        for name in sorted(names)
    ]


def edited_messages(old: Outline, new: Outline) -> list[tuple[int, bool]]:
    """Where each run of the old messages begins that is not there as it was, and whether it was dropped."""
    if old.previous_response != new.previous_response or old.in_conversation or new.in_conversation:
        return []
    leading = new.leading
    before, after = old.messages[old.leading * HASH_SIZE :], new.messages[leading * HASH_SIZE :]
    if after.startswith(before):
        return []
    first = common_length(before, after) // HASH_SIZE
    before, after = before[first * HASH_SIZE :], after[first * HASH_SIZE :]
    # Words of the model's that end a request are the start of its reply, and come back completed.
    if len(before) == HASH_SIZE and before[:1] == after[:1] == BY_MODEL:
        return []
    was, now = array("I", before), array("I", after)
    if not now or now[0] in was:
        return [(leading + first, True)]
    # Further places can be told only while the messages around them have kept theirs.
    later = islice(compress(count(), map(ne, was, now)), 1, 4 * MAX_PLACES)
    starts = [place for place in later if was[place - 1] == now[place - 1]][: MAX_PLACES - 1]
    return [(leading + first + place, now[place] in was) for place in (0, *starts)]


def _in_messages(old: Outline, new: Outline, details: Details) -> list[Difference]:
    if (old.flat or new.flat) and not details.extends_flat:
        return [Difference(Explanation(Cause.HISTORY_EDITED, where=Where("message")))]
    notes = details.edits or [MessageNote(index) for index, _ in edited_messages(old, new)]
    return [Difference(edit_of(note), note.end) for note in notes]


def edit_of(note: MessageNote) -> Explanation:
    where = Where("message", note.index)
    return Explanation(Cause.HISTORY_EDITED, where=where, role=note.role, tool=note.tool)


def summary_replaces_history(old: Outline, new: Outline) -> bool:
    """The list is shorter, and a new message that calls itself a summary stands where the old ones began."""
    if len(new.messages) >= len(old.messages) or not (edits := edited_messages(old, new)):
        return False
    # The last message is left out: it may be a person's request for a summary.
    for index in range(edits[0][0], new.message_count - 1)[:SUMMARY_WITHIN]:
        digest = new.messages[index * HASH_SIZE : (index + 1) * HASH_SIZE]
        if digest[:1] == SUMMARISES and digest not in old.messages:
            return True
        if digest[:1] == BY_MODEL:
            break
    return False
