"""What can be told from a message's words: who wrote it, and whether it asks for housekeeping.

The patterns here describe conventions that many agents share. One agent's exact phrases live in
that agent's file. Only the two ends of a text are searched, so the cost does not grow with it.
"""

import re

from agenthint_proxy.agents import AGENTS
from agenthint_proxy.apis.user_text import PERSON_TAG
from agenthint_proxy.facts.history import HUMAN, NOTE, SYSTEM, USER_TEXT, ends_of, history_of
from agenthint_proxy.facts.request import Chore, Declarations, Prompt

HEAD, EDGE = 200, 4000
LONG_INSTRUCTION = 400  # a person asks for a summary in a line; a compaction prompt takes paragraphs

_SIDE_WORDING = tuple(phrase for agent in AGENTS for phrase in agent.side_wording)
_NOTE_WORDING = tuple(phrase for agent in AGENTS for phrase in agent.note_wording)

_AGENT_NOTE = re.compile(
    r"""(?ix)
      (format(ting)?|validation|pars(e|ing)|tool\ call)\ (error|feedback|failed)
    | \d+\ validation\ errors?
    | \[(error|system)\b
    | \#\ \d+\ [^\n]{1,60}\ failed
    | (invalid|could\ not\ parse|failed\ to\ parse)\ (the\ |your\ |llm\ )?(format|json|response|output|action)
    | your\ (last\ |previous\ )?(response|output|reply)
      \ (was\ (not|cut|empty|invalid|truncated)|did\ not|could\ not|failed)
    | please\ always\ provide
    | (please\ )?continue
      \ (if\ you|working\ on\ the\ task|on\ whatever|(exactly\ )?(from\ )?where\ you\ left)"""
)
_FIRST_TAG = re.compile(r"<([A-Za-z][\w-]*)")
_CONTEXT_TAG = re.compile(
    r"(?i)context|environment|notification|reminder|summary|system|local-command|aborted"
)

_TALK = (
    r"(conversation|chat|history|transcript|dialog(ue)?|session|thread|trajectory|context|messages|events)"
)
_CHORE_WORDS = ("summar", "compact", "condens", "compress", "checkpoint", "title", "memor", "commit message")
_CONDENSE = r"\b(summar|compact|condens|compress)\w*"
_SUMMARY = re.compile(rf"{_CONDENSE}[^.]{{0,80}}\b{_TALK}|\b{_TALK}[^.]{{0,80}}{_CONDENSE}")
_SUMMARY_ORDER = re.compile(
    r"\b(summari[sz]e|condense|compress|(create|write|provide|produce|generate)[^.]{0,40} summary (of|for))"
    r" (the|this|our)( entire| whole| above| preceding| current)? (conversation|chat|session|dialog)"
)
_TITLE = re.compile(rf"\btitle\b[^.]{{0,80}}\b{_TALK}|\b{_TALK} title\b")
_TITLE_ORDER = re.compile(
    r"\btitle\b[^.]{0,60}\b(for|of|on|summari[sz]\w+|describ\w+|captur\w+) (the|this)( \w+){0,3}"
    r" (conversation|chat( history)?|thread)\b(?! (app|bot|room|feature))"
)
_MEMORY = re.compile(r"\bextract\w*[^.]{0,60}\bmemor|\bmemory[- ]extraction|\bcommit messages?\b")
_JOB = re.compile(rf"(?P<notes>\btitle|\bmemor|\bcommit message)|{_CONDENSE}")  # the first one named
_USER_LABEL = re.compile(r"""(?:[\[<"'\n]|^)(?:user|human)(?:[\]>:"']|message\()""")
_MODEL_LABEL = re.compile(
    r"""(?:[\[<"'\n]|^)(?:assistant|ai|model|tool)(?:[\]>:"']|message\(| tool| result)"""
)


def _is_note(text: str) -> bool:
    """Whether text in the user's role is the agent's own."""
    head = text[:HEAD]
    if head.startswith(_NOTE_WORDING) or _AGENT_NOTE.match(head):
        return True
    tag = _FIRST_TAG.match(head)
    return bool(tag and _CONTEXT_TAG.search(tag[1]) and text.endswith(">") and not PERSON_TAG.search(text))


def mark_notes(prompt: Prompt) -> None:
    """Change the kind of the agent's own texts among the last few pieces."""
    for at, (kind, text) in enumerate(prompt.latest):
        if kind == HUMAN and _is_note(text):
            prompt.latest[at] = NOTE, text
            prompt.history = prompt.history.replace(history_of([(HUMAN, text)]), history_of([(NOTE, text)]))


def _edges(text: str) -> str:
    return ends_of(text, EDGE).lower()


def read_chore(prompt: Prompt, declared: Declarations) -> None:
    """Note in the declared how far the request reads as housekeeping, and of what sort."""
    if prompt.asks_for_compaction:
        declared.chore = Chore.CERTAIN
        return
    if not prompt.latest or prompt.latest[-1][0] not in USER_TEXT:
        return
    last = prompt.latest[-1][1]
    asked, has_history = _edges(last), bool(prompt.replied or prompt.partial)
    known = last.startswith(_SIDE_WORDING)
    if prompt.tools and not known and not (has_history and _has_chore_word(asked)):
        return

    pieces = prompt.source.opening()
    systems = [text[: EDGE // 4].lstrip() for kind, text in pieces if kind == SYSTEM]
    known |= not prompt.tools and any(text.startswith(_SIDE_WORDING) for text in systems)
    if has_history:  # the agent's own system prompt may well speak of summaries, but not at its start
        words = "\n".join([*(text[:HEAD].lower() for text in systems), asked])
    else:
        words = "\n".join(
            [*map(str.lower, systems), *(_edges(text) for kind, text in pieces if kind != SYSTEM)]
        )
        declared.transcript = _is_transcript(asked)
    if known or _has_chore_word(words):
        declared.chore = Chore.CERTAIN if known else _strength(words, asked, has_history, declared.transcript)
        job = _JOB.search(asked[:HEAD] if has_history else words)
        declared.takes_notes = bool(job and job["notes"])


def _has_chore_word(words: str) -> bool:
    return any(map(words.__contains__, _CHORE_WORDS))


def _is_transcript(text: str) -> bool:
    return ("user" in text or "human" in text) and bool(
        _USER_LABEL.search(text) and _MODEL_LABEL.search(text)
    )


def _strength(words: str, asked: str, has_history: bool, transcript: bool) -> Chore:
    if has_history and len(asked) > LONG_INSTRUCTION and _SUMMARY_ORDER.search(asked):
        return Chore.LIKELY
    if not has_history and _TITLE_ORDER.search(words):
        return Chore.CERTAIN
    if any(pattern.search(words) for pattern in (_SUMMARY, _TITLE, _MEMORY)):
        return Chore.CERTAIN if transcript else Chore.PLAUSIBLE
    return Chore.FAINT if not has_history or _has_chore_word(asked) else Chore.NO
