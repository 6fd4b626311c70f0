"""Keeps the requests on either side of each costly change, for `run --show-changes`. Only in memory."""

from typing import NamedTuple

from agenthint_proxy.apis.request_text import RequestText
from agenthint_proxy.cache.explanation import BREAKS, Cause, Explanation
from agenthint_proxy.facts.amounts import MIB
from agenthint_proxy.facts.recent import Recent
from agenthint_proxy.facts.reply import DELIVERED
from agenthint_proxy.facts.request import Prompt
from agenthint_proxy.telemetry.calls import SIDE, CallRecord
from agenthint_proxy.telemetry.totals import place_of

LAST_BYTES, FIRST_BYTES, LARGEST_REQUEST = 32 * MIB, 8 * MIB, 8 * MIB
MAX_CHANGES = 16


class CostlyChange(NamedTuple):
    explanation: Explanation
    call: CallRecord
    old: bytes
    new: bytes

    @property
    def lost_tokens(self) -> int:
        return (self.call.cache and self.call.cache.lost_tokens) or 0


class ChangedRequests:
    def __init__(self) -> None:
        self._open: dict[int, bytes] = {}
        self._last_answered: Recent[bytes] = Recent(LAST_BYTES, len)
        self._first_answered: Recent[bytes] = Recent(FIRST_BYTES, len)
        self._costliest: dict[tuple[Cause, str | None], CostlyChange] = {}

    @property
    def changes(self) -> list[CostlyChange]:
        """One for each place, in the order of the prompt."""
        order = list(Cause)
        return sorted(self._costliest.values(), key=lambda change: order.index(change.explanation.cause))

    def placed(self, call: CallRecord, prompt: Prompt) -> None:
        text = prompt.source
        if call.kind != SIDE and isinstance(text, RequestText) and len(text.body) <= LARGEST_REQUEST:
            self._open[id(call)] = text.body

    def ended(self, call: CallRecord) -> None:
        new = self._open.pop(id(call), None)
        if new and call.cache:
            like = call.cache.evidence and call.cache.evidence.like_session
            if old := self._first_answered.get(like) if like else self._last_answered.get(call.session_id):
                for each in (call.cache, *call.cache.also):
                    self._keep(CostlyChange(each, call, old, new))
        if call.kind != SIDE and call.outcome in DELIVERED:
            if new and self._last_answered.get(call.session_id) is None:
                self._first_answered.put(call.session_id, new)
            self._last_answered.put(call.session_id, new or b"")

    def _keep(self, change: CostlyChange) -> None:
        key = change.explanation.cause, place_of(change.explanation)
        if kept := self._costliest.get(key):
            self._costliest[key] = max(kept, change, key=lambda each: each.lost_tokens)
        elif key[0] in BREAKS and len(self._costliest) < MAX_CHANGES:
            self._costliest[key] = change
