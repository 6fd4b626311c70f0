"""What `run --show-changes` prints: the old and the new text around each costly change."""

import json
import re
import sys
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import partial
from itertools import islice
from typing import Any

from agenthint_proxy.apis import APIS
from agenthint_proxy.apis.base import Api
from agenthint_proxy.apis.decoding import untyped
from agenthint_proxy.apis.inspection import system_text
from agenthint_proxy.apis.prompts import PromptReader
from agenthint_proxy.apis.request_text import RequestText
from agenthint_proxy.cache.remedies import remedy
from agenthint_proxy.cli.terminal import inert
from agenthint_proxy.facts.amounts import counted
from agenthint_proxy.facts.history import common_length
from agenthint_proxy.observe.changed_requests import CostlyChange

BEFORE, AFTER, LONGEST = 60, 30, 200  # characters around a difference, and of it
SHOWN_PER_CHANGE = 5
SENTENCES_COMPARED = 5000

_SENTENCE_END = re.compile(r"(?<=\n)|(?<=\. )")
_NOT_TEXT = ("cache_control", "prompt_cache_breakpoint", "type", "role")
_one_line = partial(json.dumps, ensure_ascii=False)


def change_lines(changes: list[CostlyChange]) -> Iterator[str]:
    shown: set[tuple[str, str]] = set()
    for change in changes:
        found, call = change.explanation, change.call
        try:
            pairs = list(islice(_differing(*_texts(change)), SHOWN_PER_CHANGE))
        except Exception:  # however odd the request, `run` must end with its command's exit code
            pairs = []
        # Two places in one system text each bring the other along.
        fresh = [pair for pair in pairs if (found.cause, re.sub(r"\d+", "", pair[1])) not in shown]
        if pairs and not fresh:
            continue
        shown |= {(found.cause, re.sub(r"\d+", "", new)) for _, new in fresh}
        lost = f", {counted(found.lost_tokens, 'token')} lost" if found.lost_tokens else ""
        yield ""
        yield inert(f"{found.cause} in call {call.call_index} of session {call.session_id}{lost}:")
        yield f"  {inert(remedy(found, call.agent_type))}"
        for old, new in fresh:
            yield from (f"  - {_printable(old)}", f"  + {_printable(new)}")


def _printable(text: str) -> str:
    return "".join(map(inert, text))


def _texts(change: CostlyChange) -> tuple[str, str]:
    found, api = change.explanation, next(each for each in APIS if each.name == change.call.api)
    old, new = (_Request(api, body) for body in (change.old, change.new))
    if found.parameter:
        return old.parameter(found.parameter), new.parameter(found.parameter)
    if found.where is None or (found.evidence and found.evidence.reply_changed):  # no reply's text is held
        return "", ""
    if found.where.part == "tools":
        return old.tools(found.edited), new.tools(found.edited)
    if found.where.part == "system":
        start = max(0, (found.where.offset or 0) - BEFORE)
        return system_text(old.text)[start:], system_text(new.text)[start:]
    index = found.where.index or 0
    return old.message(index - new.outline.leading + old.outline.leading), new.message(index)


class _Request:
    """Read as it was for the explanation, so that its names, indexes and offsets hold here."""

    def __init__(self, api: Api[Any], body: bytes) -> None:
        prompt = PromptReader(api, sys.maxsize).read(body)
        assert prompt.outline and isinstance(prompt.source, RequestText)  # or there would be no explanation
        self.outline, self.text, self._envelope = prompt.outline, prompt.source, prompt.source.envelope

    def parameter(self, name: str) -> str:
        sent = getattr(self._envelope.parameters, name)
        return f"{name}: {_one_line(untyped(sent)) if sent else '(not sent)'}"

    def tools(self, edited: tuple[str, ...]) -> str:
        names = self.outline.tools.names.split()
        by_name = dict(zip(names, untyped(self._envelope.tools) or (), strict=False))
        return "\n".join([f"tools: {', '.join(names)}", *[_one_line(by_name.get(name)) for name in edited]])

    def message(self, index: int) -> str:
        return _flat(list(map(untyped, self._envelope.messages[index : index + 1])))


def _flat(value: Any) -> str:
    """Its strings as they would be typed, so that they can be searched for in the agent's source."""
    if isinstance(value, dict):
        value = [member for name, member in value.items() if name not in _NOT_TEXT]
    if isinstance(value, list):
        return "\n".join(filter(None, map(_flat, value)))
    return "" if value is None else str(value)


def _differing(old: str, new: str) -> Iterator[tuple[str, str]]:
    before, after = (_SENTENCE_END.split(text, SENTENCES_COMPARED) for text in (old, new))
    for kind, *bounds in SequenceMatcher(None, before, after).get_opcodes():
        was, now = before[bounds[0] : bounds[1]], after[bounds[2] : bounds[3]]
        if kind == "equal":
            continue
        if len(was) != len(now):
            was, now = ["".join(was)], ["".join(now)]
        yield from [_around(*pair) for pair in zip(was, now, strict=True) if pair[0] != pair[1]]


def _in_common(old: str, new: str) -> int:
    return common_length(old.encode("utf-32-le"), new.encode("utf-32-le"), step=4)


def _around(old: str, new: str) -> tuple[str, str]:
    start = _in_common(old, new)
    end = _in_common(old[start:][::-1], new[start:][::-1])

    def excerpt(text: str) -> str:
        first, last = max(0, start - BEFORE), min(len(text) - end + AFTER, start + LONGEST)
        return (
            f"{'…' * bool(first)}{text[first:last].rstrip(chr(10))}{'…' * (last < len(text))}" or "(nothing)"
        )

    return excerpt(old), excerpt(new)
