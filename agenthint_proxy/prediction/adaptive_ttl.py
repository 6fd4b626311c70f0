"""The adaptive cache TTL.

Each candidate TTL is scored on past gaps: a point when it would have covered the gap, less the
time it would have held the cache, at `HOLD_PER_HIT_S` seconds a point. The best score wins. The
gaps scored are the session's own, those that followed a gap of the same sort (short or long) in
any session, and all gaps. A gap that every candidate covers changes no ranking, so a run of quick
tool calls cannot crowd out what is known about people's pauses.
"""

from msgspec import Struct

CANDIDATES_S = (60, 90, 120, 150, 180, 240, 300, 360, 420, 480, 600, 750, 900, 1200, 1800, 3600)
HOLD_PER_HIT_S = 540
SHARED_WEIGHT = 200  # other sessions count as this many of the session's own gaps
POOLED_WEIGHT = 100  # and all gaps as this many of the same sort
PRIOR_GAPS_S = (90, 200, 550)  # gives 600 s until real gaps say otherwise
REMEMBERED_GAPS = 20_000  # past it, older ones count half

Scores = tuple[float, ...]
_ZERO: Scores = (0.0,) * len(CANDIDATES_S)


def is_long(gap_s: float | None) -> bool:
    return gap_s is not None and gap_s > CANDIDATES_S[0]


def scored(scores: Scores | None, gap_s: float) -> Scores | None:
    if not is_long(gap_s):
        return scores
    return tuple(
        score + (gap_s <= ttl) - min(gap_s, ttl) / HOLD_PER_HIT_S
        for score, ttl in zip(scores or _ZERO, CANDIDATES_S, strict=True)
    )


class Tally(Struct):
    scores: Scores = _ZERO
    gaps: float = 0

    def add(self, gap_s: float) -> None:
        self.scores, self.gaps = scored(self.scores, gap_s) or _ZERO, self.gaps + 1
        if self.gaps > REMEMBERED_GAPS:
            self.scores, self.gaps = tuple(score / 2 for score in self.scores), self.gaps / 2


def _prior() -> Tally:
    tally = Tally()
    for gap_s in PRIOR_GAPS_S:
        tally.add(gap_s)
    return tally


class AdaptiveTtl:
    def __init__(self) -> None:
        self.pooled, self.after_short, self.after_long = _prior(), Tally(), Tally()

    def learn(self, gap_before_s: float | None, gap_s: float) -> None:
        self.pooled.add(gap_s)
        (self.after_long if is_long(gap_before_s) else self.after_short).add(gap_s)

    def ttl_s(self, own: Scores | None, gap_before_s: float | None) -> int:
        alike = self.after_long if is_long(gap_before_s) else self.after_short
        alike_weight = SHARED_WEIGHT / (alike.gaps + POOLED_WEIGHT)
        pooled_weight = alike_weight * POOLED_WEIGHT / self.pooled.gaps
        scores = [
            mine + theirs * alike_weight + everyone * pooled_weight
            for mine, theirs, everyone in zip(own or _ZERO, alike.scores, self.pooled.scores, strict=True)
        ]
        return CANDIDATES_S[scores.index(max(scores))]
