"""A session as replicas share it: all of it, by the names of its members, with times by Valkey's clock.

Releases run side by side, so a member of `Session` may be added with a default, and never renamed.
"""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from agenthint_proxy.facts.reply import Outcome
from agenthint_proxy.hint.pi import wire_id
from agenthint_proxy.matching.index import Instructions
from agenthint_proxy.matching.keys import Key
from agenthint_proxy.sessions.session import Call, Session

_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Session).decode


def name_of(session_id: str) -> bytes:
    """A long id and the digest that stands for it on the wire have the same name."""
    return wire_id(session_id).encode()


def packed(keys: Iterable[Key] | Instructions) -> bytes:
    return b"".join([key if isinstance(key, bytes) else key.to_bytes(8) for key in keys])


def dump(session: Session, unix_offset: float) -> bytes:
    return _encode(_shifted(session, unix_offset))


def load(data: bytes, version: int, epoch: int, open_requests: int, unix_offset: float) -> Session:
    """`open_requests` counts those of replicas that are alive. Raises ValueError for a damaged row."""
    session = _shifted(_decode(data), -unix_offset)
    call = session.call
    if call and call.is_open and not open_requests:
        call = replace(call, outcome=Outcome.ABANDONED)  # it ended with its replica
    return replace(session, version=version, epoch=epoch, open_requests=open_requests, call=call)


def _shifted(session: Session, by: float) -> Session:
    if not by:
        return session
    status = session.status
    tools = tuple([replace(tool, started=tool.started + by) for tool in status.tools])
    return replace(
        session,
        last_seen=session.last_seen + by,
        status=replace(status, since=status.since + by, wait_began=status.wait_began + by, tools=tools),
        call=_shifted_call(session.call, by),
    )


def _shifted_call(call: Call | None, by: float) -> Call | None:
    if call is None:
        return None
    times = {name: getattr(call, name) + by for name in ("turn_started", "started", "ended")}
    sent = call.last_prompt and replace(call.last_prompt, cached_at=call.last_prompt.cached_at + by)
    return replace(call, **times, last_prompt=sent)
