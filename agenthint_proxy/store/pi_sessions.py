"""Reads pi-agenthint's checkpoints out of a Pi session file."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from agenthint_proxy.apis import content
from agenthint_proxy.apis.decoding import Decoder
from agenthint_proxy.facts.history import FROM_MODEL, Piece, history_of
from agenthint_proxy.facts.ids import session_id_from
from agenthint_proxy.facts.reply import Outcome
from agenthint_proxy.sessions.fingerprints import Fingerprints
from agenthint_proxy.sessions.lifecycle import State
from agenthint_proxy.sessions.session import FORK, Call, Lineage, Session
from agenthint_proxy.sessions.status import Status
from agenthint_proxy.store.session_format import MAX_NUMBER

CHECKPOINT_TYPES = ("pi-agenthint.checkpoint", "ascendagent-pi.agent-hint-checkpoint")

_Counter = Annotated[float, Meta(ge=0, lt=MAX_NUMBER, multiple_of=1)]


class NotASession(Exception):
    def __init__(self) -> None:
        super().__init__("not a Pi session file, which is UTF-8 JSON lines and opens with the session's id")


class _Checkpoint(Struct, rename="camel"):
    version: Literal[1]
    session_id: str
    call_index: _Counter
    epoch: _Counter
    parent_session_id: Annotated[str, Meta(min_length=1)] | None = None
    fork_point: _Counter | None = None


class _PiPart(content.Part):
    arguments: Raw = Raw()


class _PiMessage(Struct):
    role: str
    content: list[_PiPart] | str = ""


class _Entry(Struct, rename="camel"):
    type: str
    id: str | None = None
    custom_type: str | None = None
    data: Any = None
    message: _PiMessage | None = None


_entries = Decoder(_Entry)


def _checkpoint(data: object, session_id: str) -> _Checkpoint | None:
    try:
        found = msgspec.convert(data, _Checkpoint)
    except msgspec.ValidationError:
        return None
    orphan = found.fork_point is not None and found.parent_session_id is None
    return found if found.session_id == session_id != found.parent_session_id and not orphan else None


def _pieces(message: _PiMessage) -> list[Piece]:
    blocks: content.Content = message.content if isinstance(message.content, str) else list(message.content)
    if message.role == "assistant":
        calls = (
            [] if isinstance(message.content, str) else [b for b in message.content if b.type == "toolCall"]
        )
        # On the Responses API, Pi joins the call's id and the item's with a bar.
        made = [
            content.call_piece((call.id or "").partition("|")[0], call.name, call.arguments) for call in calls
        ]
        return content.model_pieces(blocks) + made
    if message.role == "toolResult":
        return [content.result_piece(blocks)]
    return content.user_pieces(blocks) if message.role == "user" else []


def read(lines: Iterable[bytes], agent_type: str, now: float) -> Session | None:
    """The session as of its last valid checkpoint, if it has one. Damaged lines are passed over."""
    session_id, checkpoint = None, None
    asked: list[Piece] = []
    exchange: tuple[list[Piece], list[Piece]] | None = None
    for entry in (entry for line in lines for entry in _entries.each([line])):
        if entry.type == "session" and entry.id:
            session_id = session_id or entry.id
        elif session_id and entry.type == "custom" and entry.custom_type in CHECKPOINT_TYPES:
            checkpoint = _checkpoint(entry.data, session_id) or checkpoint
        elif entry.message and (pieces := _pieces(entry.message)):
            if pieces[0][0] in FROM_MODEL:
                exchange = asked, pieces
            else:
                asked = pieces[-1:]
    if session_id is None:
        raise NotASession
    if checkpoint is None:
        return None

    index, epoch = int(checkpoint.call_index), int(checkpoint.epoch)
    lineage, call, reply = Lineage(), None, b""
    if checkpoint.parent_session_id:
        fork_point = None if checkpoint.fork_point is None else int(checkpoint.fork_point)
        lineage = Lineage(session_id_from(checkpoint.parent_session_id), FORK, fork_point)
    if exchange:  # Pi often sends no id, and is then recognised by its last exchange
        reply = history_of(exchange[1])
        call = Call(
            history_of(exchange[0]), index, epoch, partial=True, outcome=Outcome.COMPLETE, reply=reply
        )
    return Session(
        session_id_from(session_id),
        agent_type,
        Status(now, State.FINALIZE),
        now,
        call_index=index,
        epoch=epoch,
        lineage=lineage,
        call=call,
        fingerprints=Fingerprints(reply_digests=reply),
    )
