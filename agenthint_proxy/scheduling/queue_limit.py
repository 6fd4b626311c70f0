"""How much batch work may be at the server while people are about, since a person's call waits behind it."""

import math
import statistics
from collections import deque

from agenthint_proxy.scheduling.backlog import Backlog
from agenthint_proxy.scheduling.visit import Visit

ABOUT_MS = 60_000, 300_000  # since a person's last call: at first, and once they have stayed a while
FEW = 2  # batch calls: one to work on, and one to follow it
QUEUED_SHARE = 1 / 8  # a server that runs many calls at once also starts several at once
STEP_TOKENS = 512  # about so many prompt tokens take as long as one of output
SLOW_START = 2.5  # times a first token's wait on a calm server
SLOW_REPLY = 1.6  # the same for a reply that is not streamed
RISE, FALL = 1.04, 0.9
THINKING_STEPS = 10  # a calm first token that takes this many steps of output was not waiting in a queue
REMEMBERED_WAITS = 16


def _prompt_steps(visit: Visit) -> float:
    return visit.uncached / STEP_TOKENS


def _queued(visit: Visit) -> int:
    """What it adds to the server's queue until its first token. That can be seen only of a stream."""
    if not visit.ticket.is_stream:
        return 0
    # A batch call that is sent just behind a person's would share its steps, and lengthen them.
    return FEW if visit.ticket.is_attended else 1 + int(_prompt_steps(visit))


class QueueLimit:
    """The limit rises while calls are answered nearly as fast as on a calm server, and falls when not."""

    def __init__(self) -> None:
        self.backlog = Backlog()
        self.batch_calls = self._queued = 0
        self._has_fallen, self._streams_show_queue, self._since = False, True, 0.0
        self._limit, self._until = float(FEW), -math.inf
        self._calm_waits = {is_stream: deque[float](maxlen=REMEMBERED_WAITS) for is_stream in (False, True)}

    def person_called(self, now: float) -> None:
        if not self.applies(now):  # only of a stream is it known that the server has started it
            self._limit, self._has_fallen = max(FEW, self.backlog.under_way * FALL), False
            self._since = now
        self._until = now + min(ABOUT_MS[0] + 4 * (now - self._since), ABOUT_MS[1])

    def applies(self, now: float) -> bool:
        return now < self._until

    def has_room(self, now: float) -> bool:
        calls = self.batch_calls
        is_short = self._queued < max(FEW, calls * QUEUED_SHARE) or not self._streams_show_queue
        return (is_short and calls + 1 <= self._limit) or calls < FEW or not self.applies(now)

    def send(self, visit: Visit) -> None:
        self.batch_calls += not visit.ticket.is_attended
        self._queued += _queued(visit)
        self.backlog.send(visit.ticket)

    def first_token(self, visit: Visit, ms: float) -> None:
        self._queued -= _queued(visit)
        slowness = self._slowness(visit, ms, 1)
        self.backlog.first_token(visit.ticket, was_late=(slowness or 0) > 2 * SLOW_START)
        self._adapt(visit, slowness, SLOW_START)

    def end(self, visit: Visit, ms: float, output_tokens: int | None) -> None:
        self.batch_calls -= not visit.ticket.is_attended
        self.backlog.end(visit.ticket, output_tokens)
        if (first_ms := visit.first_token_ms) is None:
            self._queued -= _queued(visit)
            if output_tokens and not visit.ticket.is_stream:
                self._adapt(visit, self._slowness(visit, ms, output_tokens), SLOW_REPLY)
        elif output_tokens and visit.batch_calls_ahead < FEW and not visit.ticket.is_attended:
            step_ms = first_ms / (_prompt_steps(visit) + 1)
            self._streams_show_queue = step_ms * (output_tokens - 1) <= THINKING_STEPS * (ms - first_ms)

    def _slowness(self, visit: Visit, ms: float, output_tokens: int) -> float | None:
        """Its wait for each step of its own work, against that on a calm server, if one has been seen."""
        wait = ms / (_prompt_steps(visit) + output_tokens)
        calm, ahead = self._calm_waits[visit.ticket.is_stream], visit.batch_calls_ahead
        if ahead < FEW and (visit.ticket.is_stream or self.batch_calls <= FEW):
            calm.append(wait)
        return wait / max(statistics.median(calm), 0.01) if calm else None

    def _adapt(self, visit: Visit, slowness: float | None, too_slow: float) -> None:
        ahead = visit.batch_calls_ahead
        if slowness is None or ahead > self._limit:  # a call from before the last fall says nothing new
            return
        if slowness > too_slow:
            self._limit, self._has_fallen = max(FEW, min(self._limit, ahead + FEW) * FALL), True
        elif self._has_fallen:
            self._limit *= RISE if ahead + FEW >= self._limit else 1
        elif 2 * (ahead + 1) >= self._limit:  # as in TCP, it doubles until it has once been too high
            self._limit += 1
