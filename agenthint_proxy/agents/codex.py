"""Codex: `thread-id` is the conversation. Its `session-id` is shared with sub-agents, so it is not read."""

import contextlib

import msgspec

from agenthint_proxy.agents.base import Agent, Headers, Hooks
from agenthint_proxy.agents.hooks import COMMON_HOOKS
from agenthint_proxy.facts.request import Declarations

HEADLESS = "codex_exec"
SIDE_KINDS = ("compaction", "prewarm", "memory")
SIDE_SOURCES = ("thread_title", "system", "memory_consolidation")  # "system" writes recaps
HOOKS: Hooks = {
    **COMMON_HOOKS,
    "SessionStart:compact": None,  # it comes only with the next prompt, long after PostCompact
    "Interrupt": "turn_end",
    "SubagentStart": "session_start",
    "SubagentStop": "turn_end",  # a sub-agent stays open for more input
}


class _TurnMetadata(msgspec.Struct):
    turn_id: str | None = None
    request_kind: str | None = None
    thread_source: str | None = None
    forked_from_thread_id: str | None = None
    parent_thread_id: str | None = None


_decode = msgspec.json.Decoder(_TurnMetadata).decode


def _read_headers(headers: Headers, declared: Declarations) -> None:
    turn = _TurnMetadata()
    with contextlib.suppress(ValueError, RecursionError):
        turn = _decode(headers.get("x-codex-turn-metadata", "{}"))
    if turn.thread_source in SIDE_SOURCES:  # a throwaway thread, whose id names no conversation
        declared.side = True
        return
    declared.session_id = headers.get("thread-id")
    declared.window = headers.get("x-codex-window-id")
    declared.turn_id = turn.turn_id
    declared.side = turn.request_kind in SIDE_KINDS
    declared.end_hook_is_final = headers.get("originator", HEADLESS) == HEADLESS
    if creator := headers.get("x-codex-parent-thread-id") or turn.parent_thread_id:
        declared.parent_id, declared.relation = creator, "spawn"
    elif turn.forked_from_thread_id:
        declared.parent_id, declared.relation = turn.forked_from_thread_id, "fork"


AGENT = Agent(
    "codex",
    user_agents=("codex",),
    id_header="thread-id",
    read_headers=_read_headers,
    program="codex",
    hooks=HOOKS,
    side_wording=("You are performing a CONTEXT CHECKPOINT COMPACTION",),
    note_wording=("Another language model started to solve this problem",),
)
