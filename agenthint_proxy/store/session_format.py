"""A session as both stores keep it: all of it, by the names of its members, in MessagePack.

So a member of `Session`, or of anything in it, may be added with a default, and never renamed. Times are
stored as Unix milliseconds, and `unix_offset` leads there from this process's; see `facts/clock.py`.
"""

import msgspec
from msgspec.structs import replace

from agenthint_proxy.facts.history import DIGEST_SIZE
from agenthint_proxy.facts.reply import Outcome
from agenthint_proxy.facts.request import UNNAMED_UPSTREAM
from agenthint_proxy.prediction.adaptive_ttl import CANDIDATES_S
from agenthint_proxy.sessions.session import Call, Session

MAX_NUMBER = 2**53

_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Session).decode


def dump_session(session: Session, unix_offset: float = 0) -> bytes:
    return _encode(_shifted(session, unix_offset))


def load_session(data: bytes, unix_offset: float = 0, open_requests: int = 0) -> Session:
    """`open_requests` counts those of proxies that are alive. Raises ValueError for a damaged row."""
    session = _shifted(_decode(data), -unix_offset)
    _check(session)
    call = session.call
    if call and not call.upstream:  # releases up to 0.2 did not keep it there
        served = (call.last_prompt.upstream,) if call.last_prompt else session.upstreams
        call = replace(call, upstream=served[-1] if served else UNNAMED_UPSTREAM)
    if call and call.is_open and not open_requests:
        call = replace(call, outcome=Outcome.ABANDONED)  # it ended with its proxy
    return replace(session, open_requests=open_requests, call=call)


def _check(session: Session) -> None:
    """For what the types let through, and would fail every call of the session."""
    numbers = [session.last_seen, session.status.since, session.call_index, session.epoch]
    if call := session.call:
        numbers += [call.index, call.epoch, call.position, call.turn_started, call.ended, call.gap or 0]
        if any(len(digests) % DIGEST_SIZE for digests in (call.history, *call.replies)):
            raise ValueError("a digest is cut short")
    if session.long_gaps is not None:
        numbers += session.long_gaps
        if len(session.long_gaps) != len(CANDIDATES_S):
            raise ValueError("a score is missing")
    if not all(abs(number) <= MAX_NUMBER for number in numbers):
        raise ValueError("a number is out of range")


def _shifted(session: Session, by: float) -> Session:
    if not by:
        return session
    status = session.status
    tools = tuple([replace(tool, started=tool.started + by) for tool in status.tools])
    return replace(
        session,
        last_seen=session.last_seen + by,
        status=replace(status, since=status.since + by, wait_began=status.wait_began + by, tools=tools),
        call=session.call and _shifted_call(session.call, by),
    )


def _shifted_call(call: Call, by: float) -> Call:
    times = {name: getattr(call, name) + by for name in ("turn_started", "started", "ended")}
    sent = call.last_prompt and replace(call.last_prompt, cached_at=call.last_prompt.cached_at + by)
    return replace(call, **times, last_prompt=sent)
