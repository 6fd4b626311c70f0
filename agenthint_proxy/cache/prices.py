"""List prices, from the data that comes with `genai-prices`. Nothing is fetched."""

import contextlib
import json
import re
import subprocess
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import NamedTuple

TIERS = (0, 32_000, 100_000, 128_000, 200_000, 256_000, 272_000, 512_000)
"""The sizes of a prompt at which some model's prices step up."""

REMEMBERED_PRICES, LOOK_UP_S = 1024, 10

# Open weights have the price of whoever serves them, which their name does not say.
_CLOSED_WEIGHTS = re.compile(
    r"(?:(anthropic|openai|google|x-ai)/)?"  # as gateways put the maker before a name
    r"((?:claude|gemini|grok|(?:chat)?gpt-\d|codex|o\d|deepseek-(?:chat|reasoner))[\w.@-]*)",
    re.IGNORECASE,
)


class PriceKey(NamedTuple):
    """What a price depends on."""

    model: str
    upstream: str
    prompt_tokens: int
    at_ms: float


class Prices(NamedTuple):
    """Dollars a token."""

    input: float
    output: float
    read: float
    written: float
    written_for_an_hour: float
    is_by_name: bool
    """They are those of the model's maker, who may not be the one that has served it."""


PriceList = dict[PriceKey, Prices | None]
LookUp = Callable[[Iterable[PriceKey]], PriceList]


def tier_of(prompt_tokens: int) -> int:
    """The largest of the `TIERS` that it exceeds."""
    return TIERS[bisect_left(TIERS, prompt_tokens or 1) - 1]


def prices_of(model: str, upstream: str, prompt_tokens: int, at_ms: float) -> Prices | None:
    """An upstream that is named after its host tells whose prices they are. Else the model's name may."""
    from genai_prices import data_snapshot, types  # 9 MB with its data

    ways: list[tuple[str, str | None, str | None]] = [(model, None, f"https://{upstream}/")]
    if closed := _CLOSED_WEIGHTS.fullmatch(model):
        maker, name = closed.groups()
        ways += [(name, maker, None), (model, "openrouter", None)] if maker else [(model, None, None)]
    for reference, provider_id, url in ways:
        with contextlib.suppress(LookupError, ValueError, OverflowError):
            _, found = data_snapshot.get_snapshot().find_provider_model(reference, None, provider_id, url)
            listed = found.get_prices(datetime.fromtimestamp(at_ms / 1000, UTC))
            break
    else:
        return None

    def price(unit: str) -> float | None:
        value = getattr(listed, f"{unit}_mtok", None)
        if isinstance(value, types.TieredPrices):
            value = [value.base, *[tier.price for tier in value.tiers if prompt_tokens > tier.start]][-1]
        return None if value is None else float(value) / 1e6

    if not (fresh := price("input")) or (output := price("output")) is None:
        return None
    read, written = price("cache_read"), price("cache_write") or fresh
    for_an_hour = price("cache_write_1h") or written
    return Prices(
        fresh, output, fresh if read is None else read, written, for_an_hour, is_by_name=url is None
    )


def look_up(keys: Iterable[PriceKey]) -> PriceList:
    return {key: prices_of(*key) for key in keys}


class LookUpApart:
    """`look_up` in a process that ends at once, so that one which serves for months never holds the data."""

    def __init__(self) -> None:
        self._known: PriceList = {}

    def __call__(self, keys: Iterable[PriceKey]) -> PriceList:
        wanted = set(keys)
        if len(self._known) > REMEMBERED_PRICES:
            self._known = {}
        if missing := list(wanted.difference(self._known)):
            command, asked = [sys.executable, "-P", __file__], json.dumps(missing).encode()
            try:
                answers = subprocess.check_output(
                    command, input=asked, stderr=subprocess.DEVNULL, timeout=LOOK_UP_S
                )
            except (OSError, subprocess.SubprocessError):  # as at a container's limit of processes
                return look_up(wanted)
            self._known |= {
                key: row and Prices(*row) for key, row in zip(missing, json.loads(answers), strict=True)
            }
        return {key: self._known[key] for key in wanted}


if __name__ == "__main__":
    json.dump([prices_of(*key) for key in json.load(sys.stdin)], sys.stdout)
