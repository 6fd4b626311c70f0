"""What calls cost and what their misses wasted, in dollars and in seconds. What is not known is None."""

from collections.abc import Iterable
from itertools import chain

from agenthint_proxy.cache.explanation import Cause
from agenthint_proxy.cache.prefill import seconds_per_token
from agenthint_proxy.cache.prices import LookUp, PriceKey, Prices
from agenthint_proxy.cache.remedies import an_hour_would_do
from agenthint_proxy.telemetry.totals import Group, Totals

PRICE_PERIOD_MS = 1_800_000  # some prices change with the time of day


class Costs:
    def __init__(self, totals: Totals, look_up: LookUp) -> None:
        self._groups = totals.groups
        self._speeds = {place: seconds_per_token(timings) for place, timings in totals.timings.items()}
        self._price_list = look_up(
            filter(None, map(_price_key, chain(self._groups, *(totals.by or {}).values())))
        )

    @property
    def priced_by_name(self) -> list[str]:
        """The upstreams whose prices rest on nothing but the names of their models."""
        return sorted(
            {key.upstream for key, prices in self._price_list.items() if prices and prices.is_by_name}
        )

    def _prices(self, group: Group) -> Prices | None:
        return self._price_list.get(key) if (key := _price_key(group)) else None

    def spent(self, group: Group) -> float | None:
        if not (group.input_tokens or group.uncounted):  # a call that failed is not billed
            return 0
        if group.uncounted or not (prices := self._prices(group)):
            return None
        cached = group.cached_tokens or 0
        return (
            prices.input * (group.input_tokens - cached - group.written_tokens)
            + prices.read * cached
            + prices.written * (group.written_tokens - group.hour_tokens)
            + prices.written_for_an_hour * group.hour_tokens
            + prices.output * group.output_tokens
        )

    def lost(self, group: Group) -> float | None:
        """What its lost tokens cost beyond reading them from the cache."""
        if group.lost_tokens is None or not (prices := self._prices(group)):
            return None
        return (
            (prices.input - prices.read) * group.lost_tokens
            + (prices.written - prices.input) * group.lost_written
            + (prices.written_for_an_hour - prices.written) * group.lost_hour
        )

    def lost_seconds(self, group: Group) -> float | None:
        speed = self._speeds.get((group.upstream, group.model))
        return None if speed is None or group.lost_tokens is None else speed * group.lost_tokens

    def saved_by_an_hour(self, expired: Group) -> float | None:
        """Had its agent asked this model for an hour's lifetime throughout. That makes every write dearer."""
        saved, whose = 0.0, (expired.agent_type, expired.model, expired.upstream)
        for group in self._groups:
            if (group.agent_type, group.model, group.upstream) != whose or not group.input_tokens:
                continue
            if not (prices := self._prices(group)) or prices.written_for_an_hour == prices.written:
                return None
            written = group.written_tokens - group.hour_tokens
            if group.cause is Cause.EXPIRED and group.example and an_hour_would_do(group.example):
                saved, written = (
                    saved + (self.lost(group) or 0),
                    written - group.lost_written + group.lost_hour,
                )
            saved -= (prices.written_for_an_hour - prices.written) * written
        return saved


def _price_key(group: Group) -> PriceKey | None:
    if not (group.model and group.input_tokens) or group.price_tier is None:
        return None
    at_ms = group.costliest.started_ms // PRICE_PERIOD_MS * PRICE_PERIOD_MS
    return PriceKey(group.model, group.upstream, group.price_tier + 1, at_ms)


def total(amounts: Iterable[float | None], digits: int = 6) -> float | None:
    """A sum with an unknown part is unknown."""
    listed = list(amounts)
    return None if None in listed else round(sum(filter(None, listed), 0.0), digits)
