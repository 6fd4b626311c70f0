"""A call as both stores keep it: its record, and a summary of what a report adds up.

The record is MessagePack, compressed against the words that every record has. That makes it much smaller,
and writing costs by the byte.
"""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import zip_longest
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agenthint_proxy.cache.explanation import Explanation
from agenthint_proxy.cache.prices import tier_of
from agenthint_proxy.facts.reply import FAILURES, Outcome, Usage
from agenthint_proxy.hint import encoding
from agenthint_proxy.telemetry.calls import CallRecord, whole_ms
from agenthint_proxy.telemetry.totals import places_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DAMAGE = (ValueError, TypeError, OverflowError, zstd.ZstdError)
"""What is raised by a call that cannot be stored, or by bytes that are not a call."""

Decoded = TypeVar("Decoded")

# Stored records count back from the end of these words, so new ones go only in front.
_COMMON_WORDS = (
    b"\xa7arrived\xcbB\xa4sent\xcbB\xa8priority\x02\xa8attended\xc3\xaagap_before\xb1human_wait_before"
    b'"parent_session_id":"derivation":{"type":"fork","fork_point":user_waitingbackgroundpause'
    b"\xa8upstream\xa8trace_id\xa7failure\xa4part\xa5index\xa6offset\xa8declared"
    b"\xa4kind\xa4main\xa8evidence\xaereply_returned\xaacall_index\xa5epoch\x00\xa7started\xcbB\xa5proxy"
    b"\xa6number\xaasession_id\xbbah-\xaaagent_type\xa5agent\xa3api\xa4chat\xa5model"
    b"\xa5cache\x88\xa5cause\xa4none\xablost_tokens\x00\xa5where\xc0\xa5added\x90\xa7removed\x90\xa6edited\x90"
    b"\xa9parameter\xc0\xa8volatile\xc2\xa7outcome\xa8complete\xa6status\xcc\xc8\xaarequest_id\xabfirst_token"
    b"\xa5ended\xcbB\xa5usage\x83\xa5input\xa6output\xa6cached\xa5tools\x91\xa3gap\xaahuman_wait"
    b'{"session":{"session_id":"ah-","agent_type":"agent","call_index":,"epoch":0},'
    b'"agent_status":{"state":"running","state_since_ms":1},"priority":{"level":2,"reason":"critical_path"},'
    b'"cache_control":[{"type":"ephemeral","ttl_s":,"range":{"end":,"unit":"message"}}],'
    b'"prediction":{"latency_ms":,"output_tokens":,"interval_ms":,"next_action":{"state":"tool",'
    b'"tools":[{"name":"bash","expected_duration_s":}],"prob":0.}}}'
)
_DICTIONARY = zstd.ZstdDict(_COMMON_WORDS, is_raw=True).as_digested_dict
_QUICK_AND_CHECKED: dict[int, int] = {
    zstd.CompressionParameter.compression_level: -1,
    zstd.CompressionParameter.checksum_flag: 1,
}

_compress = zstd.ZstdCompressor(options=_QUICK_AND_CHECKED, zstd_dict=_DICTIONARY).compress
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[CallRecord, bytes]).decode


class Summary(Struct, array_like=True, gc=False):
    """Each member is a column in SQLite, and Valkey keeps them by position. A change makes a new format."""

    arrived_ms: int
    proxy: str
    number: int
    session_id: str | None
    call_index: int | None
    agent_type: str | None
    model: str | None
    upstream: str
    api: str
    labels: str | None
    """As JSON."""
    failed: int
    unreported: int
    price_tier: int | None
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    written_tokens: int
    hour_tokens: int
    prefill_ms: int | None
    latency_ms: int | None
    lost_tokens: int | None
    cause: str | None
    place: str | None
    miss: bytes | None
    """The whole explanation, where it is that of a miss."""


class StoredCall(NamedTuple):
    record: bytes
    summary: Summary
    serial: int | None
    """Its place in the log, if an earlier release has given it one."""


dump_summary = _encode
_decode_summary = msgspec.msgpack.Decoder(Summary).decode


def store_call(call: CallRecord, serial: int | None = None) -> StoredCall:
    """Encoding the record also proves that a store will take each of its texts."""
    hint = encoding.to_json(call.hint) if call.hint else b""
    record = _compress(_encode((replace(call, hint=None), hint)), zstd.ZstdCompressor.FLUSH_FRAME)
    return StoredCall(record, _summary_of(call), serial)


def _summary_of(call: CallRecord) -> Summary:
    usage, cache, miss = call.usage or Usage(), call.cache, call.miss
    return Summary(
        arrived_ms=int(call.arrived),
        proxy=call.proxy,
        number=call.number,
        session_id=call.session_id,
        call_index=call.call_index,
        agent_type=call.agent_type,
        model=call.model,
        upstream=call.upstream,
        api=call.api,
        labels=msgspec.json.encode(call.labels).decode() if call.labels else None,
        failed=int(call.outcome in FAILURES),
        unreported=int(call.outcome is Outcome.COMPLETE and usage.cached is None),
        price_tier=None if usage.self_hosted else tier_of(usage.input or 0),
        input_tokens=usage.input,
        output_tokens=usage.output,
        cached_tokens=usage.cached,
        written_tokens=usage.cache_written or 0,
        hour_tokens=usage.written_for_an_hour,
        prefill_ms=usage.prefill_ms or whole_ms(call.first_token_ms),
        latency_ms=whole_ms(call.latency_ms),
        lost_tokens=cache.lost_tokens if cache else None,
        cause=str(cache.cause) if cache else None,
        place=places_of(miss) if miss else None,
        miss=_encode(miss) if miss else None,
    )


def store_calls(calls: Iterable[CallRecord], serials: Iterable[int] = ()) -> list[StoredCall]:
    """One that cannot be stored is left out."""
    stored = []
    for call, serial in zip_longest(calls, serials):
        try:
            stored.append(store_call(call, serial))
        except DAMAGE:
            continue
    return stored


def unpack(record: bytes, decode: Callable[[bytes], tuple[Decoded, bytes]]) -> tuple[Decoded, str | None]:
    """The call without its hint, and the hint. Raises one of DAMAGE."""
    call, hint = decode(zstd.decompress(record, _DICTIONARY))
    return call, encoding.from_json(hint) or None


def load_call(record: bytes) -> CallRecord | None:
    """None for a damaged one."""
    try:
        call, hint = unpack(record, _decode)
    except DAMAGE:
        return None
    return replace(call, hint=hint)


def load_summaries(rows: Iterable[bytes]) -> Iterator[Summary]:
    for row in rows:
        try:
            yield _decode_summary(row)
        except ValueError:
            continue


def load_miss(data: bytes | None) -> Explanation | None:
    with contextlib.suppress(*DAMAGE):
        return msgspec.msgpack.decode(data, type=Explanation) if data else None
    return None
