"""Whether a request brings a person's input."""

from agenthint_proxy.facts.history import DIGEST_SIZE, HUMAN, MEDIA, digests_in, history_of, kinds_of
from agenthint_proxy.sessions.compare import common_units
from agenthint_proxy.sessions.placement import Move, Placement
from agenthint_proxy.sessions.recognition import Recognition
from agenthint_proxy.sessions.session import Call, Session


def opens_turn(session: Session, last: Call | None, placement: Placement, seen: Recognition) -> bool:
    prompt, turn_id = seen.prompt, seen.declared.turn_id
    if session.turn_declared:
        return True
    if session.relation == "spawn":  # its input comes from another agent
        return False
    if last and turn_id and last.turn_id:
        return turn_id != last.turn_id

    history, replied = prompt.history, prompt.replied
    since_reply = kinds_of(history[replied:])
    if HUMAN in since_reply and seen.quotes.relays_a_reply(session):
        return False
    if last is None:
        if replied or prompt.partial:
            return HUMAN in since_reply
        return bool(history) and not seen.quotes.is_delegated()
    if session.handoff and not replied:  # the question is put again, to the next agent
        return False
    if HUMAN not in since_reply:
        return bool(since_reply) and not since_reply.strip(MEDIA) and last.ended_turn
    if prompt.partial or last.history.startswith(history):  # a person has gone back, or asks again
        return True

    follows_reply = bool(last.reply) and history[:replied].endswith(last.reply)
    if placement.move is Move.REWRITE and (placement.summary or not follows_reply):
        return _person_wrote_after_rewrite(last, placement, seen, follows_reply)
    if not follows_reply:
        return HUMAN in kinds_of(history[max(replied, common_units(last.history, history) * DIGEST_SIZE) :])
    # What ended the last request and has now gone was a reminder, and so is what takes its place.
    kept = history[: replied - len(last.reply)]
    reminders = (len(last.history) - len(kept)) // DIGEST_SIZE if last.history.startswith(kept) else 0
    return HUMAN in since_reply[: max(0, len(since_reply) - reminders)]


def _person_wrote_after_rewrite(
    last: Call, placement: Placement, seen: Recognition, follows_reply: bool
) -> bool:
    """The summary, and the messages that were kept, also stand in the user's role."""
    prompt = seen.prompt
    new = set(digests_in(prompt.history[prompt.replied :])) - set(
        () if follows_reply else digests_in(last.history)
    )
    return any(
        piece[0] == HUMAN and history_of([piece]) in new and not seen.quotes.carries(piece, placement.summary)
        for piece in prompt.latest
    )
