"""Describes a call to the schedule: by what was inferred of it, or by the hint that it came with."""

import contextlib

import msgspec
from msgspec import Struct

from agenthint_proxy.agents.base import Headers
from agenthint_proxy.config.keys import Config
from agenthint_proxy.facts.request import Request
from agenthint_proxy.hint import encoding
from agenthint_proxy.observe.tracker import Attempt
from agenthint_proxy.scheduling.ticket import Ticket

TIMEOUT_HEADERS = "x-stainless-read-timeout", "x-stainless-timeout"  # of the OpenAI and Anthropic SDKs


class _Session(Struct):
    session_id: str | None = None
    parent_session_id: str | None = None


class _Priority(Struct):
    reason: str = ""


class _Hint(Struct):
    session: _Session = msgspec.field(default_factory=_Session)
    priority: _Priority = msgspec.field(default_factory=_Priority)
    agent_status: object = None
    cache_control: object = None
    prediction: object = None


def add_request(ticket: Ticket, request: Request, headers: Headers, config: Config) -> None:
    ticket.is_attended, ticket.is_stream = request.declared.attended, request.prompt.asks_for_stream
    if value := headers.get(encoding.HEADER):
        with contextlib.suppress(ValueError, msgspec.ValidationError):
            _follow_hint(ticket, msgspec.convert(encoding.decode(value), _Hint))
    if config.schedule:  # else it only shares its server with an upstream that is scheduled
        ticket.max_hold_ms = config.max_hold_ms if ticket.is_attended else config.max_batch_hold_ms
        for name in TIMEOUT_HEADERS:
            with contextlib.suppress(ValueError):
                if (timeout_s := float(headers.get(name, "0"))) > 0:
                    ticket.timeout_ms = min(ticket.timeout_ms, 1000 * timeout_s)


def add_session(ticket: Ticket, attempt: Attempt) -> None:
    ticket.is_side_call = attempt.side_call is not None
    if session := attempt.session:
        ticket.session_id, ticket.parent_id = session.id, session.lineage.parent_id


def _follow_hint(ticket: Ticket, hint: _Hint) -> None:
    ticket.session_id, ticket.parent_id = hint.session.session_id, hint.session.parent_session_id
    if hint.priority.reason == "background":
        # Side calls and batch work share that reason. Only a side call's hint says nothing of what follows.
        ticket.is_side_call = bool(hint.agent_status) and not (hint.cache_control or hint.prediction)
        ticket.is_attended &= ticket.is_side_call
