"""Whether a request brings a person's input. The first rule in `RULES` that has an answer decides."""

import re
from collections.abc import Callable

from agenthint_proxy.facts.history import (
    DIGEST_SIZE,
    HUMAN,
    MEDIA,
    RESULT,
    TEXT,
    common_length,
    digests_in,
    history_of,
    kinds_of,
)
from agenthint_proxy.facts.lazy import lazy
from agenthint_proxy.matching.alignment import latest_call, returned_reply
from agenthint_proxy.matching.commands import ENDING
from agenthint_proxy.matching.evidence import Evidence
from agenthint_proxy.matching.identity import is_handing_over
from agenthint_proxy.matching.lineage import delegators
from agenthint_proxy.matching.steps import Match
from agenthint_proxy.sessions.decision import Step
from agenthint_proxy.sessions.session import SPAWN, Exchange, Lineage

LONG_TEXT = 120  # characters; a person may well say a short thing twice
_NUMBER = re.compile(r"\d+")


class NewInput:
    """What a request has after the model's last words, and what that follows."""

    def __init__(self, evidence: Evidence, match: Match, lineage: Lineage) -> None:
        self.evidence, self.match, self.lineage = evidence, match, lineage
        call = match.session.call if match.session and match.step is not Step.FIRST else None
        self.last: Exchange | None = call.before if call and match.ends_detour else call
        # A flat prompt does not show who wrote what.
        added = b"" if evidence.prompt.flat else evidence.history[evidence.replied :]
        self.digests, self.kinds = digests_in(added), kinds_of(added)

    @lazy
    def texts(self) -> dict[bytes, str]:
        """The texts in the user's role among the last few pieces, by digest."""
        return {history_of([piece]): piece[1] for piece in self.evidence.prompt.latest if piece[0] == HUMAN}

    @lazy
    def unseen(self) -> list[bytes]:
        """The digests that the session's last request did not have, and that are not its reminders."""
        history, replied, last = self.evidence.history, self.evidence.replied, self.last
        if last is None or self.evidence.prompt.partial:
            return self.digests
        if last.history.startswith(history) and not self.match.summary:  # a person went back, or asks again
            return self.digests
        reply = returned_reply(last, history)
        if reply and history.endswith(reply, 0, replied):
            # What ended the last request and has now gone was a reminder, and so is what takes its place.
            kept = history[: replied - len(reply)]
            lost_its_end = kept and last.history.startswith(kept) and self.match.step is not Step.REWRITE
            gone = len(last.history) - len(kept) if lost_its_end else 0
            return self.digests[: max(0, len(self.digests) - gone // DIGEST_SIZE)]
        if self.match.step is Step.REWRITE:  # the messages that were kept stand in new places
            return [digest for digest in self.digests if digest in self.texts and digest not in last.history]
        common = common_length(last.history, history, DIGEST_SIZE)
        return digests_in(history[max(replied, common * DIGEST_SIZE) :])

    @lazy
    def messages(self) -> list[str]:
        """The new texts in the user's role. One that lies too far back to have been read is empty."""
        if HUMAN not in self.kinds:
            return []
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


def first_request(new: NewInput) -> bool | None:
    """Whatever opens a conversation was asked for, unless another session's words show more."""
    return True if new.last is None and new.evidence.is_unrelated and not new.match.parent else None


def question_restated(new: NewInput) -> bool | None:
    """In mid-turn the person's question is put again: to the next agent, or after a compaction."""
    session, match, evidence = new.match.session, new.match, new.evidence
    if session and is_handing_over(session) and (match.step is Step.REWRITE or not evidence.replied):
        return False
    if not (match.summary and session and new.last and new.messages) or new.last.ended_turn:
        return None
    restated = evidence.phrases.of((HUMAN, new.messages[-1]))
    return None if restated.isdisjoint(session.fingerprints.questions) else False


def no_new_text(new: NewInput) -> bool | None:
    """Only tool results, or a picture, which is a person's if the agent had handed back."""
    if new.messages:
        return None
    had_handed_back, prompt = new.last is None or new.last.ended_turn, new.evidence.prompt
    if not had_handed_back or not new.kinds:
        return False
    if new.kinds.endswith(RESULT) and prompt.last_text.endswith("?") and "\n" not in prompt.last_text:
        return new.last is None or new.last.position == 1  # a person's question may begin as output does
    return not new.kinds.strip(MEDIA)


def written_by_agent(new: NewInput) -> bool | None:
    """Each new text is a note of the agent's, or the summary that it has just asked for."""
    evidence, summary = new.evidence, new.match.summary
    if new.last is None and not evidence.replied:  # whatever opens a conversation was asked for
        return None
    for text in reversed(new.messages):
        if summary and not evidence.phrases.of((HUMAN, text)).isdisjoint(summary):
            break  # what stands before the summary introduces it
        if not evidence.wording.is_agents_note(text, RESULT in new.kinds):
            return None
    return False


def relayed_reply(new: NewInput) -> bool | None:
    """The last message is the whole of another agent's latest reply, perhaps after the speaker's name."""
    evidence, text = new.evidence, new.messages[-1]
    replies = [history_of([(TEXT, said)]) for said in (text, text.partition(": ")[2])]
    for session in evidence.find_all(replies):
        is_anothers = evidence.is_live(session) and not evidence.has_same_system(session)
        # A word or two leave no phrase, and may as well be a person's.
        if is_anothers and latest_call(session).reply in replies and session.fingerprints.last_reply:
            return False
    return None


def command_output(new: NewInput) -> bool | None:
    """An agent without tools has run what the model's reply asked for."""
    return False if new.evidence.ends_in_output else None


def repeated_text(new: NewInput) -> bool | None:
    """Between its steps, the agent says again a long text that it has added before."""
    evidence = new.evidence
    if len(new.messages[-1]) < LONG_TEXT or (evidence.prompt.tools and RESULT not in new.kinds):
        return None
    if new.digests[-1] in evidence.history[DIGEST_SIZE : evidence.replied]:
        return False
    # It may count the steps, and have stood below the person's first question.
    texts = new.messages[-1], evidence.prompt.first_text(HUMAN)
    note, first = (_NUMBER.sub("", text[-ENDING:]) for text in texts)
    return False if RESULT in new.kinds and first.endswith(f"\n{note}") else None


RULES: dict[str, Callable[[NewInput], bool | None]] = {
    "sub_agent": sub_agent,
    "declared_turn": declared_turn,
    "first_request": first_request,
    "question_restated": question_restated,
    "no_new_text": no_new_text,
    "written_by_agent": written_by_agent,
    "relayed_reply": relayed_reply,
    "command_output": command_output,
    "repeated_text": repeated_text,
}


def opens_turn(evidence: Evidence, match: Match, lineage: Lineage) -> bool:
    new = NewInput(evidence, match, lineage)
    return next((answer for rule in RULES.values() if (answer := rule(new)) is not None), True)
