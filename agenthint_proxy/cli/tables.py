"""The status as terminal tables. Ids and names come from traffic, so every cell is made inert."""

from collections.abc import Iterator
from typing import NamedTuple

from rich import box
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from agenthint_proxy.cli.terminal import inert
from agenthint_proxy.facts.amounts import counted, time_span
from agenthint_proxy.facts.document import Document

ROWS_SHOWN = 20
PIPED_WIDTH = 160
NO_TROUBLE = ("answering", "unknown")
STATE_STYLES = {
    "running": "green",
    "held": "blue",
    "tool": "cyan",
    "pause": "yellow",
    "suspend": "magenta",
    "finalize": "dim",
}

SIZE_SOURCES = {
    "configured": "as configured",
    "server": "as the server says",
    "learned": "learned from the traffic",
}


class Fact(NamedTuple):
    """A line of the overview. One without a value is left out."""

    name: str
    value: str | None
    is_trouble: object = False


def console() -> Console:
    terminal = Console()
    return terminal if terminal.is_terminal else Console(width=PIPED_WIDTH)


def cell(value: object, style: str = "") -> Text:
    return Text("" if value is None else inert(str(value)), style)


def table(*headings: str) -> Table:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in headings:
        grid.add_column(heading, overflow="fold")
    return grid


def duration(ms: float | None) -> str:
    if ms is None:
        return ""
    return f"{max(0, ms):.0f} ms" if ms < 1000 else time_span(ms / 1000)


def _cached(tokens: Document | None) -> str:
    share = tokens and tokens["cached_share"]
    return "not reported" if share is None else f"{share:.0%}"


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items() if count)


def _upstream(upstream: Document, now_ms: int) -> Fact:
    text = f"forwarding {upstream['path']} to {upstream['url']}: {upstream['calls']} calls"
    if failure := upstream["last_failure"]:
        ago = duration(now_ms - failure["at_ms"])
        text += f", {upstream['failed']} failed, the last {ago} ago ({failure['cause']})"
    recent, is_ill = upstream["recent"], upstream["condition"] not in NO_TROUBLE
    if is_ill:
        hanging = f", {recent['hanging']} hanging" if recent["hanging"] else ""
        share = f"{recent['answered']} of the last {recent['calls']} calls answered{hanging}"
        text = f"{upstream['condition'].upper()} ({share}), {text}"
    return Fact(f"upstream {upstream['name']}", text, is_ill)


def _replicas(store: Document) -> Iterator[Fact]:
    if others := store.get("other_replicas"):
        yield Fact(
            "replica", f"{store['replica']}, one of {len(others) + 1}; all but the sessions is its own"
        )
        for other in others:
            for each in other["upstreams"]:
                if each["condition"] not in NO_TROUBLE:
                    where = f"{each['condition'].upper()} at {other['name']}"
                    yield Fact(f"upstream {each['name']}", where, True)


def _schedules(upstreams: list[Document]) -> Iterator[Fact]:
    """Upstreams with one URL share a schedule."""
    by_url = {each["url"]: each["schedule"] for each in upstreams if "schedule" in each}
    for url, schedule in by_url.items():
        size, used = schedule["cache_tokens"], schedule["used_tokens"]
        use = "its size is unknown, so no call is held for room (cacheTokens sets it)"
        if size:
            use = f"{used / size:.0%} of {size:,} tokens in use ({SIZE_SOURCES[schedule['source']]})"
        held, sessions = counted(schedule["held"], "call"), counted(schedule["sessions"], "session")
        holds = f"{held} held, {sessions} let through, {schedule['overdue']} overdue"
        yield Fact("schedule", f"{url}: {holds}" if len(by_url) > 1 else holds)
        yield Fact("server's cache", use, not size)


def _deliveries(health: Document) -> str:
    return _counts({name: health[name] for name in ("sent", "queued", "failed", "dropped")}) or "nothing yet"


def _state(session: Document) -> str:
    return "held" if session.get("is_held") else str(session["state"])


def _facts(status: Document) -> Iterator[Fact]:
    reporting, store, strict = status["reporting"], status["store"], status["strict_priority"]
    skips = f" ({_counts(status['skips'])})" if status["skipped"] else ""
    hints = f"{status['injected']} injected, {status['skipped']} skipped{skips}"
    yield Fact("agenthint-proxy", status["version"])
    yield from _replicas(store)
    yield from (_upstream(each, status["now_ms"]) for each in status["upstreams"])
    yield from _schedules(status["upstreams"])
    yield Fact("configuration", status["config_error"] or status["config_source"], status["config_error"])
    yield Fact("hints", hints if status["enabled"] else "off")
    yield Fact("cached input", _cached(status["tokens"]))
    yield Fact("strict priority", strict, strict.startswith("refused"))
    yield Fact("reporting", _deliveries(reporting) if reporting["enabled"] else "off", reporting["failed"])
    yield Fact("last report error", reporting["last_error"], True)
    for upstream, health in status["releases"].items():
        error = f" ({health['last_error']})" if health["failing"] else ""
        yield Fact(f"releases at {upstream}", _deliveries(health) + error, health["failing"])
    yield Fact("store", store["error"] or store["path"], store["error"])
    yield Fact("call log", status["call_log"]["error"], True)
    yield Fact("last relay error", status["last_relay_error"], True)
    yield Fact("internal faults", _counts(status["faults"]), True)
    yield Fact("sessions", _counts(status["states"]) or "none yet")


def overview(status: Document) -> Group:
    facts = Table.grid(padding=(0, 2))
    for name, value, is_trouble in _facts(status):
        if value:
            facts.add_row(cell(name, "bold"), cell(value, "red" if is_trouble else ""))
    if not status["sessions"]:
        return Group(facts)

    sessions = table("session", "agent", "state", "for", "call", "epoch", "parent")
    for each in status["sessions"][:ROWS_SHOWN]:
        detail = ", ".join(tool["name"] for tool in each["tools"][:3]) or each["reason"]
        state = cell(_state(each) + (f" ({detail})" if detail else ""), STATE_STYLES[_state(each)])
        since = duration(status["now_ms"] - each["state_since_ms"])
        rest = map(cell, (since, each["call_index"], each["epoch"], each["parent_session_id"]))
        sessions.add_row(cell(each["session_id"]), cell(each["agent_type"]), state, *rest)
    return Group(facts, sessions)


def session(shown: Document) -> Group:
    times_shown = ("held", "latency", "predicted", "gap before")
    calls = table("call", "epoch", "kind", "placed by", "outcome", *times_shown, "cached", "tools")
    for call in shown["calls"][-ROWS_SHOWN:]:
        predicted = (call["hint"] or {}).get("prediction", {}).get("latency_ms")
        names = [call[name] for name in ("call_index", "epoch", "kind", "evidence")]
        names.append("held" if call.get("is_held") else call["outcome"])
        times = map(duration, (call["held_ms"] or None, call["latency_ms"], predicted, call["gap_before_ms"]))
        calls.add_row(*map(cell, (*names, *times, _cached(call["tokens"]), ", ".join(call["tools"]))))
    parent = f", from {shown['parent_session_id']}" if shown["parent_session_id"] else ""
    return Group(
        cell(f"{shown['session_id']} ({shown['agent_type']}{parent}): {_state(shown)}", "bold"), calls
    )
