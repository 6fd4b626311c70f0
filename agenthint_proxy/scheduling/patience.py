"""How long a place is kept for a session that is away. It weighs the wait against computing it again."""

import math
import statistics
from collections import OrderedDict, deque
from collections.abc import Hashable

REMEMBERED_GAPS, GAPS_NEEDED = 64, 8
MARGIN = 1.5  # the next gap may be a little longer than those seen
FORGETTING = 0.995
LONG_PROMPT = 512


class Gaps:
    """The recent times from a reply to its session's next call, for one kind of reply.

    A gap is infinite when no call came, or when it had no use for what was cached.
    """

    def __init__(self, usually_returns: bool) -> None:
        self._usually_returns = usually_returns
        self._gaps: deque[float] = deque(maxlen=REMEMBERED_GAPS)
        self._away: OrderedDict[Hashable, float] = OrderedDict()

    def begin(self, session: Hashable, now: float, longest_ms: float) -> None:
        """Nobody waits for longer than `longest_ms`, so whoever has been away for longer never came."""
        while self._away and now - next(iter(self._away.values())) > longest_ms:
            self._away.popitem(last=False)
            self._gaps.append(math.inf)
        self._away[session] = now

    def end(self, session: Hashable, now: float, reuses_cache: bool) -> None:
        if (since := self._away.pop(session, None)) is not None:
            self._gaps.append(now - since if reuses_cache else math.inf)

    @property
    def usual(self) -> float:
        return statistics.median(self._gaps) if len(self._gaps) >= GAPS_NEEDED else 0

    def patience(self, worth_ms: float, at_first: float) -> float:
        """The wait that gains most on average, if a return within it saves `worth_ms`."""
        if len(self._gaps) < GAPS_NEEDED:
            return at_first if self._usually_returns else 0
        best_gain, best, waited = 0.0, 0.0, 0.0
        for returned, gap in enumerate(sorted(self._gaps), 1):
            if gap == math.inf:
                break
            waited += gap
            if (gain := returned * worth_ms - waited - (len(self._gaps) - returned) * gap) > best_gain:
                best_gain, best = gain, gap
        return min(best * MARGIN, worth_ms)


class PrefillTime:
    """What a prompt token costs the server, by least squares.

    A call lasts as long as its own output takes, plus all the prompt tokens that the server computes
    meanwhile, for whichever call. That holds with a queue or without, and needs no stream.
    """

    def __init__(self) -> None:
        self.computed = 0
        """All prompt tokens so far."""
        self.ms_per_token = 0.0
        self.output_ms = 0.0
        """What the rest of a usual call takes."""
        self._sums = [0.0] * 5
        self._limits: deque[float] = deque([math.inf], maxlen=REMEMBERED_GAPS)

    def limit(self, prompt: int, first_token_ms: float) -> None:
        """A stream shows that its own prompt took no longer than this."""
        if prompt >= LONG_PROMPT:
            self._limits.append(first_token_ms / prompt)

    def add(self, prompt: int, output: int, ms: float) -> None:
        products = prompt * prompt, prompt * output, output * output, prompt * ms, output * ms
        self._sums = [FORGETTING * old + new for old, new in zip(self._sums, products, strict=True)]
        self.ms_per_token = min(self._fit(), *self._limits)
        self.output_ms += (max(0, ms - prompt * self.ms_per_token) - self.output_ms) / 8

    def _fit(self) -> float:
        prompts, both, outputs, prompt_ms, output_ms = self._sums
        at_most = prompt_ms / prompts if prompts else 0  # as if output took no time
        determinant = prompts * outputs - both**2
        if determinant <= 0.01 * prompts * outputs:  # the calls are too alike to tell the two apart
            return at_most
        fitted = (prompt_ms * outputs - output_ms * both) / determinant
        return min(at_most, max(fitted, at_most / 16))
