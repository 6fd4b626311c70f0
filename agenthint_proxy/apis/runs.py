"""Joins a run of streamed events that differ only in their fragment of text, so that one is parsed for all.

vLLM and SGLang write a reply that way. Events that differ in anything else, such as OpenAI's with
their random padding, are left as they are.
"""

import io
import re
from operator import itemgetter

import msgspec

WORTH_JOINING_BYTES = 2048
SAMPLE_BYTES = 2048  # from the middle on, in which a whole event is looked for

# Ids, names and finish reasons are all strings. So a delta with no other string adds nothing but its text.
_LABEL = rb'"role": ?"assistant"|"type": ?"(?:function|text_delta|input_json_delta|thinking_delta)"'
_NO_STRING = rb'(?>[^"]|%b|"\w+":|"")*?' % _LABEL  # atomic, so that no input makes it slow
_TEXT = (
    rb'"(?:content|reasoning_content|reasoning|arguments|text|thinking|partial_json)": ?"((?:[^"\\]|\\.)++)"'
)
_DELTA = re.compile(rb'"delta": ?\{%b%b%b' % (_NO_STRING, _TEXT, _NO_STRING))
_strings = msgspec.json.Decoder(list[str]).decode


def with_run_joined(events: bytes) -> bytes:
    """It looks for one run, around the middle. Each line of `events` ends in a line feed."""
    if len(events) < WORTH_JOINING_BYTES or not (frame := _frame_in_middle(events)):
        return events
    head, tail = frame
    start, end = events.find(b"\n\n" + head) + 2, events.rfind(b"\n\n" + head) + 2
    run = events[start:end]
    # Cutting each line at the same places and joining it again is far quicker than a search.
    lines = io.BytesIO(run).readlines()[head.count(b"\n") :: (head + tail).count(b"\n")]
    between = slice(len(head.rpartition(b"\n")[2]), -1 - tail.index(b"\n"))
    fragments = list(map(itemgetter(between), lines))
    if b"".join([head, (tail + head).join(fragments), tail]) != run:
        return events
    try:
        texts = _strings(b'["%b"]' % b'","'.join(fragments))
    except ValueError:
        return events
    if len(texts) != len(fragments):
        return events
    return b"".join([events[:start], head, msgspec.json.encode("".join(texts))[1:-1], tail, events[end:]])


def _frame_in_middle(events: bytes) -> tuple[bytes, bytes] | None:
    """The event there, as what comes before its text and what comes after."""
    _, _, later = events[len(events) // 2 :][:SAMPLE_BYTES].partition(b"\n\n")
    event = later[: later.find(b"\n\n") + 2]
    delta = _DELTA.fullmatch(event, max(0, event.find(b'"delta"')))
    return (event[: delta.start(1)], event[delta.end(1) :]) if delta else None
