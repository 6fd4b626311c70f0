"""Whether a request brings a person's input. The first rule in `RULES` that has an answer decides."""

import re
from collections.abc import Callable
from functools import cached_property

from agenthint_proxy.facts.history import (
    DIGEST_SIZE,
    HUMAN,
    MEDIA,
    RESULT,
    TEXT,
    digests_in,
    ends_of,
    history_of,
    kinds_of,
)
from agenthint_proxy.facts.phrases import sample_phrases
from agenthint_proxy.matching.alignment import common_pieces, latest_call, returned_reply
from agenthint_proxy.matching.evidence import Evidence
from agenthint_proxy.matching.identity import is_handing_over
from agenthint_proxy.matching.lineage import delegators
from agenthint_proxy.matching.steps import Match
from agenthint_proxy.sessions.decision import Step
from agenthint_proxy.sessions.fingerprints import PHRASES_PER_REPLY
from agenthint_proxy.sessions.session import SPAWN, Exchange, Lineage

ENDING = 2000  # characters of a reply in which a command is looked for
SPEAKER_LABEL = 80  # characters that a group chat may add to a reply
LONG_INSTRUCTIONS = 120  # characters; a person may well say a short thing twice

_NUMBER = re.compile(r"\d+")
_COMMAND = re.compile(r"(?s)(?:```\w*\n|<\w+>\s*)((?:(?!```|<\w+>).)+?)\s*(?:```|</\w+>)\Z")


class NewInput:
    """What a request has after the model's last words, and what that follows."""

    def __init__(self, evidence: Evidence, match: Match, lineage: Lineage) -> None:
        self.evidence, self.match, self.lineage = evidence, match, lineage
        call = match.session.call if match.session else None
        self.last: Exchange | None = call.before if call and match.ends_detour else call
        if match.step is Step.FIRST:
            self.last = None
        self.digests = digests_in(evidence.history[evidence.replied :])

    @property
    def has_tool_result(self) -> bool:
        return any(digest[:1] == RESULT for digest in self.digests)

    @cached_property
    def texts(self) -> dict[bytes, str]:
        """The texts in the user's role among the last few pieces, by digest."""
        return {history_of([piece]): piece[1] for piece in self.evidence.prompt.latest if piece[0] == HUMAN}

    @cached_property
    def unseen(self) -> list[bytes]:
        """The digests that the session's last request did not have, and that are not its reminders."""
        history, replied, last = self.evidence.history, self.evidence.replied, self.last
        if last is None or self.evidence.prompt.partial:
            return self.digests
        if (
            last.history.startswith(history) and not self.match.summary
        ):  # a person has gone back, or asks again
            return self.digests
        reply = returned_reply(last, history)
        if reply and history.endswith(reply, 0, replied):
            # What ended the last request and has now gone was a reminder, and so is what takes its place.
            kept = history[: replied - len(reply)]
            reminders = (
                (len(last.history) - len(kept)) // DIGEST_SIZE
                if kept and last.history.startswith(kept)
                else 0
            )
            return self.digests[: max(0, len(self.digests) - reminders)]
        if self.match.step is Step.REWRITE:  # the messages that were kept stand in new places
            return [digest for digest in self.digests if digest in self.texts and digest not in last.history]
        return digests_in(history[max(replied, common_pieces(last.history, history) * DIGEST_SIZE) :])

    @cached_property
    def messages(self) -> list[str]:
        """The new texts in the user's role. One that lies too far back to have been read is empty."""
        return [self.texts.get(digest, "") for digest in self.unseen if digest[:1] == HUMAN]


def sub_agent(new: NewInput) -> bool | None:
    """Its input comes from another agent, even where it is not clear from which."""
    is_delegated = new.last is None and not new.lineage.parent_id and delegators(new.evidence)
    return False if new.lineage.relation == SPAWN or is_delegated else None


def declared_turn(new: NewInput) -> bool | None:
    """The agent numbers its turns, or says who caused the call."""
    declared = new.evidence.declared
    if new.last and new.last.turn_id and declared.turn_id:
        return declared.turn_id != new.last.turn_id
    return declared.from_person


def rollout(new: NewInput) -> bool | None:
    """A flat prompt does not show who wrote what. Only its first call is taken to have been asked for."""
    if new.evidence.prompt.flat is None:
        return None
    return new.last is None and not new.lineage.parent_id


def handed_over(new: NewInput) -> bool | None:
    """The question is put again, to the next agent."""
    session, is_retold = new.match.session, new.match.step is Step.REWRITE or not new.evidence.replied
    return False if session and is_handing_over(session) and is_retold else None


def only_media(new: NewInput) -> bool | None:
    """A picture with no words is a person's if the agent had handed back, and otherwise a tool's."""
    if new.digests and all(digest[:1] == MEDIA for digest in new.digests):
        return new.last is None or new.last.ended_turn
    return None


def no_new_text(new: NewInput) -> bool | None:
    return None if new.messages else False


def written_by_agent(new: NewInput) -> bool | None:
    """Each new text is a note of the agent's, or the summary that it has just asked for."""
    evidence, summary = new.evidence, new.match.summary
    if new.last is None and not evidence.replied:  # whatever opens a conversation was asked for
        return None
    for text in reversed(new.messages):
        if summary and not evidence.phrases.of((HUMAN, text)).isdisjoint(summary):
            break  # what stands before the summary introduces it
        if not evidence.wording.is_agents_note(text, new.has_tool_result):
            return None
    return False


def question_restated(new: NewInput) -> bool | None:
    """After a compaction in mid-turn, the agent puts the person's question again in a message of its own."""
    session, last = new.match.session, new.last
    if not (new.match.summary and session and last) or last.ended_turn:
        return None
    restated = new.evidence.phrases.of((HUMAN, new.messages[-1]))
    return None if restated.isdisjoint(session.fingerprints.questions) else False


def repeated_instructions(new: NewInput) -> bool | None:
    """After a tool's result, the agent says again a long part of what it first said, numbers aside."""
    text = new.messages[-1]
    if len(text) < LONG_INSTRUCTIONS or not new.has_tool_result:
        return None
    first = next((said for kind, said in new.evidence.prompt.source.opening() if kind == HUMAN), "")
    whole, part = (_NUMBER.sub("", ends_of(each, ENDING)) for each in (first, text))
    return False if part in whole and first != text else None


def relayed_reply(new: NewInput) -> bool | None:
    """The last message is the whole of another agent's latest reply, as in a group chat."""
    evidence, text = new.evidence, new.messages[-1]
    phrases = sample_phrases(text, 2 * PHRASES_PER_REPLY)
    for session in evidence.find_all(phrases):
        reply, length = session.fingerprints.last_reply, latest_call(session).reply_length
        is_whole = length <= len(text) <= length + SPEAKER_LABEL
        is_another_agents = evidence.is_live(session) and not evidence.has_same_system(session)
        if reply and is_whole and is_another_agents and evidence.phrases.of((HUMAN, text)).issuperset(reply):
            return False
    return None


def command_output(new: NewInput) -> bool | None:
    """An agent without tools has run the command that ended the model's reply."""
    prompt = new.evidence.prompt
    if prompt.tools or kinds_of(prompt.history[-2 * DIGEST_SIZE :]) != TEXT + HUMAN or len(prompt.latest) < 3:
        return None
    (kind_before, before), (_, reply), (_, text) = prompt.latest[-3:]
    if not reply.endswith(("```", ">")) or not (
        command := _COMMAND.search(reply, max(0, len(reply) - ENDING))
    ):
        return None
    same_shell_prompt = "\n" in text and text.rpartition("\n")[2] == before.rpartition("\n")[2] != "```"
    return False if kind_before == RESULT or same_shell_prompt or f">{command[1]}</" in text else None


RULES: dict[str, Callable[[NewInput], bool | None]] = {
    "sub_agent": sub_agent,
    "declared_turn": declared_turn,
    "rollout": rollout,
    "handed_over": handed_over,
    "only_media": only_media,
    "no_new_text": no_new_text,
    "written_by_agent": written_by_agent,
    "question_restated": question_restated,
    "repeated_instructions": repeated_instructions,
    "relayed_reply": relayed_reply,
    "command_output": command_output,
}


def opens_turn(evidence: Evidence, match: Match, lineage: Lineage) -> bool:
    new = NewInput(evidence, match, lineage)
    for rule in RULES.values():
        if (answer := rule(new)) is not None:
            return answer
    return True
