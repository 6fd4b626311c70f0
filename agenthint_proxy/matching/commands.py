"""Tells a command's output from a person's words, where an agent has no tools and sends both as the user.

It goes by shape and not by wording, so it holds in any language.
"""

import re
from collections.abc import Callable
from itertools import pairwise

from agenthint_proxy.facts.history import HUMAN, RESULT, SYSTEM, TEXT, Piece, ends_of

ENDING = 2000  # characters at each end of a text in which commands and their echoes are looked for

_BLOCK = re.compile(r"(?s)(?:```\w*\n|<\w+>\s*)((?:(?!```|<\w+>).)+?)\s*(?:```|(?:</\w+>\s*)+)\Z")
_JSON_VALUE = re.compile(r'[:\[,]\s*"([^"\\]{2,})[^"]*"(?!\s*:)')
_LABELLED = re.compile(r"(?m)^\w[\w ]{0,24}[:\uff1a] ?(.{2,})\Z")
_BEFORE_ECHO, _AFTER_ECHO = ("$ ", "# ", "> ", ": ", *"`'\"([>"), "\r\n`'\")]<:"
_LABEL = re.compile(r"[<\[]\w+|[#* ]*\w+(?=[^\n]{0,200}[:\uff1a])")


def commands_in(reply: str) -> list[str]:
    """What it may ask to be run: a closing block, the values of a JSON object, or a last labelled line."""
    ending = reply[-ENDING:]
    block = _BLOCK.search(ending) if ending.endswith(("```", ">")) else None
    said = block[1] if block else ending
    if said.endswith("}") and (values := _JSON_VALUE.findall(said)):
        return values
    return said.strip().splitlines()[:1] if block else _LABELLED.findall(said)


def _echoes(text: str, reply: str) -> bool:
    """It sets a command apart, after a prompt or in markup, and has more to show than a question on it."""
    text = ends_of(text, ENDING)
    if text.endswith(("?", "\uff1f")) or not any(mark in text for mark in "\n:\uff1a<"):
        return False
    for command in commands_in(reply):
        before, found, after = text.partition(command)
        is_set_apart = not before or before.endswith(_BEFORE_ECHO) or after.startswith(":")
        if found and is_set_apart and after[:1] in _AFTER_ECHO:
            return True
    return False


def _frame_of(text: str) -> tuple[set[str], set[str]]:
    """The labels that open its first two lines, and its last line, which may be a shell's prompt."""
    labels = {label[0] for line in text[:ENDING].split("\n")[:2] if (label := _LABEL.match(line))}
    return labels, set(text[-ENDING:].split("\n")[1:][-1:]) - {"```"}


def ends_in_output(latest: list[Piece], first_text: Callable[[bytes], str]) -> bool:
    """Whether the last of these pieces is what the reply before it has made the agent run."""
    if [kind for kind, _ in latest[-2:]] != [TEXT, HUMAN]:
        return False
    *earlier, (_, reply), (_, text) = latest
    pairs = pairwise([(TEXT, ""), *earlier])
    outputs = [
        sent for said, sent in pairs if sent[0] == RESULT or (said[0] == TEXT and _echoes(sent[1], said[1]))
    ]
    labels, ending = _frame_of(text)
    if labels:  # an agent may frame a person's words too
        labels -= _frame_of(first_text(HUMAN))[0]
    if _echoes(text, reply) or any((labels | ending) & set.union(*_frame_of(each)) for _, each in outputs):
        return True
    before = earlier[-1] if earlier else (HUMAN, "")
    same_prompt = text != before[1] and ending & _frame_of(before[1])[1]
    is_in_a_loop = same_prompt or (before in outputs and reply.endswith(("```", ">")))
    is_announced = any(f"\n{each}:" in (first_text(SYSTEM) or first_text(HUMAN)) for each in labels)
    return bool((is_in_a_loop or is_announced) and commands_in(reply))
