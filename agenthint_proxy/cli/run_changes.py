"""What `run --show-changes` prints: the old and the new text around each costly change."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import islice, takewhile
from typing import Any

from agenthint_proxy.apis.content import SYSTEM_ROLES
from agenthint_proxy.cache.explanation import Explanation
from agenthint_proxy.cache.remedies import remedy
from agenthint_proxy.cli.wording import counted, inert
from agenthint_proxy.facts.document import Document
from agenthint_proxy.observe.changed_requests import CostlyChange

BEFORE, AFTER, LONGEST = 60, 30, 200  # characters around a difference, and of it
SHOWN_PER_CHANGE = 5
SENTENCES_COMPARED = 5000

_SENTENCE_END = re.compile(r"(?<=\n)|(?<=\. )")
_NOT_TEXT = ("cache_control", "prompt_cache_breakpoint", "type", "role")


def change_lines(changes: list[CostlyChange]) -> Iterator[str]:
    shown: set[tuple[str, str]] = set()
    for change in changes:
        found, call = change.explanation, change.call
        try:
            pairs = list(islice(_differing(*_texts(change)), SHOWN_PER_CHANGE))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):  # the request is odd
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
    found, (old, new) = change.explanation, map(json.loads, (change.old, change.new))
    if found.parameter:
        return _parameter(old, found.parameter), _parameter(new, found.parameter)
    if found.where is None or (found.evidence and found.evidence.reply_changed):  # no reply's text is held
        return "", ""
    if found.where.part == "tools":
        return _tools(old, found), _tools(new, found)
    if found.where.part == "system":
        start = max(0, (found.where.offset or 0) - BEFORE)
        return _system(old)[start:], _system(new)[start:]
    index = found.where.index or 0
    old_index = index - len(_leading(new)) + len(_leading(old))
    return _flat(_messages(old)[old_index : old_index + 1]), _flat(_messages(new)[index : index + 1])


def _parameter(body: Document, name: str) -> str:
    return f"{name}: {json.dumps(body[name], ensure_ascii=False) if name in body else '(not sent)'}"


def _tools(body: Document, found: Explanation) -> str:
    tools = [tool.get("function") or tool for tool in body.get("tools") or body.get("functions") or ()]
    names = ", ".join([str(tool.get("name") or tool.get("type")) for tool in tools])
    edited = sorted(
        [tool for tool in tools if tool.get("name") in found.edited], key=lambda tool: tool["name"]
    )
    return "\n".join([f"tools: {names}", *[json.dumps(tool, ensure_ascii=False) for tool in edited]])


def _messages(body: Document) -> list[Any]:
    listed = body.get("messages") or body.get("input") or []
    return listed if isinstance(listed, list) else [{"content": listed}]


def _leading(body: Document) -> list[Any]:
    return list(takewhile(lambda message: message.get("role") in SYSTEM_ROLES, _messages(body)))


def _system(body: Document) -> str:
    contents = [message.get("content") for message in _leading(body)]
    return _flat([body.get("system") or body.get("instructions"), *contents], "")


def _flat(value: Any, between: str = "\n") -> str:
    """Its strings as they would be typed, so that they can be searched for in the agent's source."""
    if isinstance(value, dict):
        value = [member for name, member in value.items() if name not in _NOT_TEXT]
    if isinstance(value, list):
        return between.join(filter(None, [_flat(each, between) for each in value]))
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
    return bisect_left(range(len(old)), True, key=lambda at: not new.startswith(old[: at + 1]))


def _around(old: str, new: str) -> tuple[str, str]:
    start = _in_common(old, new)
    end = _in_common(old[start:][::-1], new[start:][::-1])

    def excerpt(text: str) -> str:
        first, last = max(0, start - BEFORE), min(len(text) - end + AFTER, start + LONGEST)
        return (
            f"{'…' * bool(first)}{text[first:last].rstrip(chr(10))}{'…' * (last < len(text))}" or "(nothing)"
        )

    return excerpt(old), excerpt(new)
