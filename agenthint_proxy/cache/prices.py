"""List prices, from the data that comes with `genai-prices`. Nothing is fetched."""

import contextlib
import re
from bisect import bisect_left
from datetime import UTC, datetime
from typing import NamedTuple

TIERS = (0, 32_000, 100_000, 128_000, 200_000, 256_000, 272_000, 512_000)
"""The sizes of a prompt at which some model's prices step up."""

# Open weights have the price of whoever serves them, which their name does not say.
_OPEN_WEIGHTS = re.compile(r"\d+b\b|oss|gguf|:", re.IGNORECASE)
_MAKERS = ("", "anthropic", "openai", "google", "x-ai")  # as gateways put them before a name


class Prices(NamedTuple):
    """Dollars a token."""

    input: float
    output: float
    read: float
    written: float
    written_for_an_hour: float


def tier_of(prompt_tokens: int) -> int:
    """The largest of the `TIERS` that it exceeds."""
    return TIERS[bisect_left(TIERS, prompt_tokens or 1) - 1]


def prices_of(model: str, upstream: str, prompt_tokens: int, at_ms: float) -> Prices | None:
    """An upstream that is named after its host tells whose prices they are. Else the model's name does."""
    from genai_prices import data_snapshot, types  # 6 MB, which a proxy that never reports is spared

    maker, _, name = model.rpartition("/")
    ways: list[tuple[str, str | None, str | None]] = [(model, None, f"https://{upstream}/")]
    if maker in _MAKERS and not _OPEN_WEIGHTS.search(model):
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
    return Prices(fresh, output, fresh if read is None else read, written, price("cache_write_1h") or written)
