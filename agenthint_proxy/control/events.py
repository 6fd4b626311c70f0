"""`POST /agenthint/events`: its body, and the session that it speaks of."""

from typing import Annotated, Literal

from msgspec.structs import replace
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from agenthint_proxy.control.senders import Sender, tenant_of
from agenthint_proxy.facts.document import Document
from agenthint_proxy.facts.event import MAX_DURATION_MS, Event
from agenthint_proxy.facts.event_names import EventName
from agenthint_proxy.facts.ids import DIGEST_PREFIX
from agenthint_proxy.facts.tenants import Tenant, id_prefix
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.observe.tracker import Tracker
from agenthint_proxy.sessions.session import Session

Id = Annotated[str, Field(min_length=1)]


class EventBody(BaseModel):
    # Unknown members are refused: a misspelt session_id would hand the event to another session.
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    event: EventName
    session_id: Id | None = None
    call_id: str | None = None
    name: str | None = None
    duration_ms: Annotated[float, Field(ge=0, le=MAX_DURATION_MS)] | None = None
    kind: Literal["approval", "input"] | None = None
    parent_session_id: Id | None = None
    relation: Literal["fork", "spawn", "subagent"] | None = None


def _read(body: bytes) -> Event:
    try:
        given = EventBody.model_validate_json(body)
    except ValidationError as error:
        raise Refusal(400, "malformed_event", _first_problem(error)) from None
    relation = "spawn" if given.relation == "subagent" else given.relation
    members = given.session_id, given.call_id, given.name, given.duration_ms, given.kind
    return Event(given.event, *members, given.parent_session_id, relation).made_safe()


async def declare_blindly(body: bytes, sender: Sender, tracker: Tracker) -> Document:
    """For a sender that may not learn which sessions there are, nor reach one that it cannot name."""
    event = _read(body)
    if not (event.session_id or event.call_id):
        raise Refusal(400, "malformed_event", "with the events token, give a session_id or a call_id")
    await _declare_to_named(event, await tenant_of(event, sender, tracker), tracker)
    return {"status": "accepted"}


async def _declare_to_named(event: Event, tenant: Tenant, tracker: Tracker) -> list[Session]:
    if event.session_id and event.session_id.startswith(DIGEST_PREFIX):
        session = await tracker.sessions.find(event.session_id)
        event.session_id = session.id if session else event.session_id
    return await tracker.declare(event, tenant) if event.session_id or event.call_id else []


async def declare(body: bytes, sender: Sender, tracker: Tracker) -> Document:
    event = _read(body)
    tenant = await tenant_of(event, sender, tracker)
    found = await _declare_to_named(event, tenant, tracker)
    if not found and not event.session_id:
        found = await tracker.sessions.live(id_prefix(tenant))
        if len(found) == 1:
            found = await tracker.declare(replace(event, session_id=found[0].id), tenant)
    if len(found) > 1:
        raise Refusal(409, "ambiguous_session", "this could be any of several sessions; give a session_id")
    if not found and event.session_id:
        raise Refusal(404, "unknown_session", "no session has this session_id")
    if not found:
        raise Refusal(404, "unknown_session", "there is no live session; give a session_id")
    return {"session_id": found[0].id, "state": found[0].status.state}


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    if problem["type"] == "extra_forbidden":
        return f"an event has only these members: {', '.join(EventBody.model_fields)}"
    return f"{problem['loc'][0]}: {problem['msg']}" if problem["loc"] else "the body must be one JSON object"
