"""Whose call it is, when the prompt is flat: the text or token ids of `/completions`.

Nothing in such a prompt marks where an earlier one ended. So a session is indexed under the hash of its
prompt at three precisions, and a request narrows the place down: which 4,096 bytes, which 64, which
byte. The same search then finds the reply. It asks for a few hundred keys, however many sessions
there are, and however much they have in common.
"""

from collections.abc import Iterator
from itertools import islice

from agenthint_proxy.facts.flat_text import STEPS, FlatText
from agenthint_proxy.matching.alignment import latest_call
from agenthint_proxy.matching.evidence import Evidence
from agenthint_proxy.matching.keys import Role, flat_key
from agenthint_proxy.matching.steps import Match
from agenthint_proxy.sessions.decision import Step
from agenthint_proxy.sessions.flat_prompts import beginning_of
from agenthint_proxy.sessions.session import Session

MAX_POINTS_TRIED = 8


def _known_ends(evidence: Evidence, text: FlatText, after: int = 0) -> Iterator[tuple[int, int]]:
    """The length and hash of each beginning of the text that is in the index, the longest first.

    `after` is the hash of a prompt, when the search is for a reply to it.
    """

    def within(start: int, stop: int, level: int) -> Iterator[tuple[int, int]]:
        places = range(start, min(stop, text.length + 1), STEPS[level])[::-1]
        hashes = text.hashes_at(places)
        asked = [flat_key(level, each, after) for each in hashes]
        found = evidence.find_each(asked)
        for place, each, key in zip(places, hashes, asked, strict=True):
            if key in found and STEPS[level] == 1:
                yield place, each
            elif key in found:
                yield from within(place, place + STEPS[level], level + 1)

    return within(0, text.length + 1, 0)


def _origins(evidence: Evidence, text: FlatText) -> Iterator[tuple[list[Session], bool]]:
    """The sessions that the text may go on from, the best first, and whether they still stand there."""
    for length, prompt in islice(_known_ends(evidence, text), MAX_POINTS_TRIED):
        if length == text.length:
            continue
        rest = text.after(length)
        for _, reply in _known_ends(evidence, rest, prompt):
            yield evidence.find(flat_key(Role.WAITING, reply, prompt)), True
            yield evidence.find(flat_key(Role.PASSED, reply, prompt)), False
        yield evidence.find(flat_key(Role.WAITING_AFTER_BEGINNING, beginning_of(rest), prompt)), True
        yield evidence.find(flat_key(Role.WAITING, prompt)), True
        yield evidence.find(flat_key(Role.PASSED, prompt)), False


def _origin(evidence: Evidence) -> tuple[list[Session], bool]:
    origins = _origins(evidence, evidence.prompt.flat) if evidence.prompt.flat else ()
    return next((origin for origin in origins if origin[0]), ([], False))


def extended_prompt(evidence: Evidence) -> Match | None:
    """A flat prompt that goes on from the latest one of a session."""
    sessions, are_waiting = _origin(evidence)
    return Match(Step.NEXT, sessions[0]) if are_waiting else None


def forked_prompt(evidence: Evidence) -> Match | None:
    """Rollouts that are equal so far could each be the parent, and then none is named."""
    sessions = _origin(evidence)[0]
    return Match(Step.FIRST, parent=sessions[0] if len(sessions) == 1 else None) if sessions else None


def step_to(text: FlatText, session: Session) -> Match:
    """Of a session that is known to be the right one, and whose last prompt was another."""
    call, points = latest_call(session), session.fingerprints.points
    if call.is_open or not points or text.starts_with(points[-1].stem):
        return Match(Step.NEXT, session)
    kept = next((point for point in reversed(points) if text.starts_with(point.prompt)), None)
    went_back = kept and (kept.prompt.length == text.length or kept.is_followed_by(text))
    return Match(Step.NEXT if went_back else Step.REWRITE, session)
