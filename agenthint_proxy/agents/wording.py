"""What can be told from a message's words: who wrote it, and whether it asks for housekeeping.

The patterns here describe conventions that many agents share. One agent's exact phrases live in
that agent's file. Only the two ends of a text are searched, so the cost does not grow with it.
"""

import re

from agenthint_proxy.agents import AGENTS
from agenthint_proxy.agents.base import Agent
from agenthint_proxy.apis.user_text import PERSON_TAG
from agenthint_proxy.facts.history import SYSTEM, ends_of
from agenthint_proxy.facts.lazy import lazy
from agenthint_proxy.facts.request import Prompt

HEAD, EDGE = 300, 4000
MAX_PIECES = 24
LONG_ORDER = 400  # a person asks for a summary in a line; a compaction prompt takes paragraphs

_AGENT_NOTE = re.compile(
    r"""(?ix)
      (format(ting)?|validation|pars(e|ing)|tool\ call)\ (error|feedback|failed)
    | \d+\ validation\ errors?
    | \[(error|system)\b
    | (runtime|system|background|task)\ (notification|notice|reminder):
    | \#\ \d+\ [^\n]{1,60}\ failed
    | (invalid|could\ not\ parse|failed\ to\ parse)\ (the\ |your\ |llm\ )?(format|json|response|output|action)
    | (your\ |(your\ |the\ )?(last|previous)\ )(response|output|reply)
      \ (was\ (not|cut|empty|invalid|truncated)|did\ not|could\ not|failed|ha[ds]\ [\w ]{0,20}error)
    | please\ always\ provide
    | (please\ )?continue
      \ (if\ you|working\ on\ the\ task|on\ whatever|(exactly\ )?(from\ )?where\ you\ left)
    | (please\ |now\ )?(continue|proceed)\b .{0,120} \bif\ you\b .{0,40} \b(complete|finish|done)"""
)
_FIRST_TAG = re.compile(r"<([A-Za-z][\w-]*)")
_CONTEXT_TAG = re.compile(
    r"(?i)context|environment|hint|notification|reminder|summary|system|local-command|aborted"
)

_TALK = "(conversation|chat|history|transcript|dialog(ue)?|session|thread|trajectory|context|messages|events)"
_JOB_WORDS = ("summar", "compact", "condens", "compress", "checkpoint", "title", "memor", "commit message")
_CONDENSE = r"\b(summar|compact|condens|compress)\w*"
_HOUSEKEEPING = re.compile(
    rf"({_CONDENSE}|\btitles?\b)[^.]{{0,80}}\b{_TALK}|\b{_TALK}( title\b|[^.]{{0,80}}{_CONDENSE})"
    r"|\bextract\w*[^.]{0,60}\bmemor|\bmemory[- ](extraction|manager)|\bcommit messages?\b"
)
_ANY_SUMMARY_ORDER = re.compile(
    r"\b(summari[sz]e|condense|compress|(create|write|provide|produce|generate)[^.]{0,40} summary (of|for))"
)
_SUMMARY_ORDER = re.compile(
    rf"{_ANY_SUMMARY_ORDER.pattern} (the|this|our)( entire| whole| above| preceding| current)?"
    r" (conversation|chat|session|dialog)(?!\w* below)"
)
_TO_THE_MODEL = re.compile(
    r"\b(this|our|the (current|above|preceding)) (conversation|chat|session|dialog)"
    r"|\b(conversation|chat|session) (above|so far)|\b(do not|don.t|never) (call|use) (any )?tools\b"
)
_ORDERED_JOB = re.compile(
    r"\b(summary|checkpoint|compact(ion|ed)?)\b|\b(sav|stor|extract|record)\w* [^.]{0,40}\bmemor"
)
# An agent's order speaks of the person as of a third, or says why it is given. A person says "I".
_AGENTS_VOICE = re.compile(
    r"\bthe user\b|\bcompact(ed|ion)\b|\bcontext (window|limit|budget|length)|\bout of context"
    r"|\bnot (call|use) any tools"
)
_PERSONS_VOICE = re.compile(r"\b(i|me|my)\b(?!\.e\.)")
_TITLE_ORDER = re.compile(
    r"\btitles?\b[^.]{0,60}\b(for|of|on|from|summari[sz]\w+|describ\w+|captur\w+) ((the|this|a)( [\w']+){0,7}"
    r" (conversation|chat( history)?|thread|(coding|chat) session)|(new |chat )?(conversations|chats))"
    r"\b(?! (app|bot|room|feature))"
)
_MAKING = r"[^.\n]*?\b(generat|creat|writ(e|es|ing)\b|produc|provid|giv)"
_GIVEN_SUMMARY = re.compile(
    rf"(?:^|[.!\n])(?!{_MAKING})[^.\n]*summar(y|ies|i[sz]ed)\b[^.\n]*:"
    r"|(?:^|[.!\n])\W*((here|this|below|the following)( is|.s) )?"
    r"((an?|the|previous|earlier|prior|running|current|conversation|chat)[ _])*summary\b"
)
_OPENS_WITH_MAKING = re.compile(rf"{_MAKING}[^.\n]*")
_JOB = re.compile(rf"(?P<notes>\btitle|\bmemor|\bcommit message)|{_CONDENSE}")  # the first one named
_USER_LABEL = re.compile(r"""(?:[\[<"'\n]|^)(?:user|human)(?:[\]>:"']|message\()""")
_MODEL_LABEL = re.compile(
    r"""(?:[\[<"'\n]|^)(?:assistant|ai|model|tool)(?:[\]>:"']|message\(| tool| result)"""
)


class RequestWording:
    """See `facts.request.Wording`. `agent` is the one that the headers name, if they name any."""

    def __init__(self, prompt: Prompt, agent: Agent | None) -> None:
        self._prompt, self._agent = prompt, agent
        self._has_history = prompt.has_history
        # Before the model has spoken there are no tool results, whatever a text looks like.
        is_asked = prompt.ends_in_user_text or (prompt.last_two and not self._has_history)
        self._asked = prompt.last_text if is_asked else prompt.closing_order
        self.is_long = len(self._asked) > LONG_ORDER

    @lazy
    def _systems(self) -> list[str]:
        """How each begins. One may well speak of summaries further down."""
        pieces = self._prompt.source.opening()[:MAX_PIECES]
        return [text[:HEAD].lstrip() for kind, text in pieces if kind == SYSTEM]

    @lazy
    def declares_side_call(self) -> bool:
        known = self._agent.side_wording if self._agent else ()
        if not self._asked or self._asked.startswith(known):
            return bool(self._asked)
        if self._prompt.tools and self._has_history:
            return False
        stands_alone = not (self._has_history or self._prompt.tools)
        is_known = any(each in system for each in known for system in self._systems)
        return is_known or (stands_alone and any(map(_opens_by_ordering_a_title, self._systems)))

    @lazy
    def asks_for_housekeeping(self) -> bool:
        is_declared = self.declares_side_call or self.is_housekeepers_prompt
        return is_declared or _names_housekeeping(_edges(self._asked))

    def orders_housekeeping(self, in_mid_turn: bool) -> bool:
        if not (self._has_history and _has_a_job_word(text := _edges(self._asked))):
            return False
        if not in_mid_turn:
            return _is_order(text) and _is_in_an_agents_voice(text)
        opens_with_an_order = _ANY_SUMMARY_ORDER.search(text[:HEAD]) is not None
        return _is_order(text) or (opens_with_an_order and self.asks_for_housekeeping)

    @property
    def is_housekeepers_prompt(self) -> bool:
        texts = filter(_has_a_job_word, map(str.lower, self._systems))
        return any(_names_housekeeping(_GIVEN_SUMMARY.split(text, 1)[0]) for text in texts)

    @property
    def has_an_orders_wording(self) -> bool:
        is_markup = self._asked.startswith("<") and self._asked.endswith(">")
        return is_markup or _names_housekeeping(_edges(self._asked))

    @property
    def is_probe(self) -> bool:
        return self._prompt.max_tokens in (0, 1) and any(self._is_from(one) for one in AGENTS if one.probes)

    @property
    def takes_notes(self) -> bool:
        orders = [self._asked[:HEAD]] if self._has_history else [*self._systems, _edges(self._asked)]
        job = _JOB.search("\n".join(orders).lower())
        return bool(job and job["notes"])

    @lazy
    def is_transcript(self) -> bool:
        pieces = self._prompt.source.opening()[-MAX_PIECES:]
        text = "\n".join([_edges(text) for kind, text in pieces if kind != SYSTEM or len(text) < 2 * EDGE])
        return bool(_USER_LABEL.search(text) and _MODEL_LABEL.search(text))

    def is_agents_note(self, text: str, after_tool_result: bool = False) -> bool:
        head = text[:HEAD]
        agents = [agent for agent in AGENTS if head.startswith(agent.note_wording)]
        if _AGENT_NOTE.match(head) or any(map(self._is_from, agents)):
            return True
        tag = _FIRST_TAG.match(head)
        if tag is None or not text.endswith(">") or PERSON_TAG.search(ends_of(text, EDGE)):
            return False
        return bool(_CONTEXT_TAG.search(tag[1])) or (after_tool_result and text.endswith(f"</{tag[1]}>"))

    def _is_from(self, agent: Agent) -> bool:
        return agent is self._agent or any(text.startswith(agent.system_prompts) for text in self._systems)


def _edges(text: str) -> str:
    return ends_of(text, EDGE).lower()


def _has_a_job_word(text: str) -> bool:
    """Far quicker than the patterns, and usually enough."""
    return any(map(text.__contains__, _JOB_WORDS))


def _names_housekeeping(text: str) -> bool:
    return _has_a_job_word(text) and bool(_HOUSEKEEPING.search(text))


def _opens_by_ordering_a_title(system: str) -> bool:
    sentence = "title" in (text := system.lower()) and _OPENS_WITH_MAKING.match(text)
    return bool(sentence and _TITLE_ORDER.search(sentence[0]))


def _is_in_an_agents_voice(text: str) -> bool:
    person = _PERSONS_VOICE.search(text)  # further down, an agent may quote the task
    return bool(_AGENTS_VOICE.search(text)) and not (person and person.start() < HEAD)


def _is_order(text: str) -> bool:
    head = text[:HEAD]
    return bool(_SUMMARY_ORDER.search(text) or (_TO_THE_MODEL.search(head) and _ORDERED_JOB.search(head)))
