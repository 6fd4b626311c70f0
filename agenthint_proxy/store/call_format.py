"""A call's record as bytes: MessagePack, compressed against the words that every record has.

That makes it much smaller, and writing costs by the byte. This is a released format, so
`_COMMON_WORDS` never changes.
"""

import base64
import sys

import msgspec
from msgspec.structs import replace

from agenthint_proxy.telemetry.calls import CallRecord

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_COMMON_WORDS = (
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


def dump_call(call: CallRecord) -> bytes:
    """Raises ValueError or OverflowError for a member that cannot be stored."""
    hint = base64.urlsafe_b64decode(call.hint + "==") if call.hint else b""
    return _compress(_encode((replace(call, hint=None), hint)), zstd.ZstdCompressor.FLUSH_FRAME)


def load_call(data: bytes) -> CallRecord:
    """Raises ValueError for damaged bytes."""
    try:
        call, hint = _decode(zstd.decompress(data, _DICTIONARY))
    except (zstd.ZstdError, TypeError) as error:
        raise ValueError("not a call's record") from error
    call.hint = base64.urlsafe_b64encode(hint).rstrip(b"=").decode() or None
    return call
