"""`POST /agenthint/events`: its body, and the session that it speaks of."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from agenthint_proxy.facts.event import MAX_DURATION_MS, Event
from agenthint_proxy.facts.ids import session_id_from, tool_call_id_from, tool_name_from
from agenthint_proxy.matching.events import with_tool_call
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.observe.tracker import Tracker
from agenthint_proxy.sessions.session import Session

Id = Annotated[str, Field(min_length=1)]


class EventBody(BaseModel):
    # Unknown members are refused: a misspelt session_id would hand the event to another session.
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)

    event: Literal[
        "session_start",
        "turn_start",
        "turn_end",
        "tool_start",
        "tool_end",
        "human_wait_start",
        "human_wait_end",
        "compaction_start",
        "compaction_end",
        "compaction_failed",
        "session_end",
    ]
    session_id: Id | None = None
    call_id: str | None = None
    name: str | None = None
    duration_ms: Annotated[float, Field(ge=0, le=MAX_DURATION_MS)] | None = None
    kind: Literal["approval", "input"] | None = None
    parent_session_id: Id | None = None
    relation: Literal["fork", "spawn", "subagent"] | None = None


def read_event(body: bytes) -> Event:
    try:
        given = EventBody.model_validate_json(body)
    except ValidationError as error:
        raise Refusal(400, "malformed_event", _first_problem(error)) from None
    return Event(
        given.event,
        given.session_id and session_id_from(given.session_id),
        tool_call_id_from(given.call_id) if given.call_id else None,
        tool_name_from(given.name) if given.name else None,
        given.duration_ms,
        given.kind,
        given.parent_session_id and session_id_from(given.parent_session_id),
        "spawn" if given.relation == "subagent" else given.relation,
    )


def session_for(event: Event, tracker: Tracker) -> Session | None:
    """None when the event starts a new one."""
    if event.session_id:
        session = tracker.registry.find(event.session_id)
        if session is None and event.name != "session_start":
            raise Refusal(404, "unknown_session", "no session has this session_id")
        return session
    candidates = with_tool_call(event.call_id, tracker.index) or tracker.registry.live.values()
    if not candidates:
        raise Refusal(404, "unknown_session", "there is no live session; give a session_id")
    if len(candidates) > 1:
        raise Refusal(409, "ambiguous_session", "this could be any of several sessions; give a session_id")
    return next(iter(candidates))


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    if problem["type"] == "extra_forbidden":
        return f"an event has only these members: {', '.join(EventBody.model_fields)}"
    return f"{problem['loc'][0]}: {problem['msg']}" if problem["loc"] else "the body must be one JSON object"
