"""The call log as JSON Lines or CSV, a page of calls at a time."""

import csv
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import orjson

from agenthint_proxy.facts.document import Document

COLUMNS = (
    *("id", "session_id", "agent_type", "call_index", "epoch", "kind", "evidence", "priority", "attended"),
    *("upstream", "api", "model", "outcome", "status", "failure", "request_id", "trace_id"),
    *("started_utc", "started_ms", "held_ms", "first_token_ms", "latency_ms"),
    *("gap_before_ms", "human_wait_before_ms", "tools"),
    *("input_tokens", "output_tokens", "cached_tokens", "cache_written_tokens", "cached_share"),
    *("cause", "lost_tokens", "where_part", "where_index", "where_offset"),
    *("added", "removed", "edited", "parameter", "volatile", "role", "tool", "also", "hint"),
)
_FROM_TRAFFIC = (
    *("session_id", "agent_type", "upstream", "model"),
    *("request_id", "trace_id", "parameter", "tool"),
)
_LISTS = ("tools", "added", "removed", "edited", "also")
_STEP_NUMBER = re.compile("0|[1-9][0-9]{0,8}")  # which a spreadsheet shows as it is

_MONTH = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_NOT_READ_AS_TEXT = re.compile(
    rf"""
      [^\w/]                                               # a formula, a sign, a space, or our own mark
    | (?:true|false|null|none|nan|n/?a|inf|infinity)\s*\Z  # a truth value, a gap or infinity
    | 1\.\#                                                # pandas takes 1.#IND and its like for gaps
    | (?=.*\d)(?:\d|{_MONTH})(?:[\d\s.,:/%$€£¥+etz-]|{_MONTH}|[ap]m)*+\Z  # a number, a date or a time
    """,
    re.VERBOSE | re.IGNORECASE,
)


def json_lines(calls: Iterable[Document]) -> bytes:
    lines = io.BytesIO()  # a list of them would keep all the room that orjson reserves for each
    lines.writelines(orjson.dumps(call, option=orjson.OPT_APPEND_NEWLINE) for call in calls)
    return lines.getvalue()


class CsvTable:
    """Its head needs the labels, which only the calls know. So the rows wait, compressed, for the last."""

    def __init__(self) -> None:
        self._labels: set[str] = set()
        self._pages: list[bytes] = []

    def add(self, calls: Iterable[Document]) -> None:
        rows = [(_cells(call), call.get("labels", {})) for call in calls]
        self._labels.update(*[labels for _, labels in rows])
        self._pages.append(zlib.compress(orjson.dumps(rows), zlib.Z_BEST_SPEED))

    def parts(self) -> Iterator[bytes]:
        names = sorted(self._labels)
        head = [*COLUMNS, *(f"label_{name}" if name in COLUMNS else name for name in names)]
        yield f"{','.join(head)}\r\n".encode("utf-8-sig")  # without the mark, Excel guesses the encoding
        for page in self._pages:
            # All text is quoted, because some spreadsheets also split at a bare semicolon or tab.
            writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
            for cells, labels in orjson.loads(zlib.decompress(page)):
                writer.writerow(cells + [_label_cell(labels.get(name)) for name in names])
            yield text.getvalue().encode()


def as_text(value: str) -> str:
    """With an apostrophe before it, if a spreadsheet or pandas would run it or change it."""
    value = value.replace("\0", "\N{SYMBOL FOR NULL}")  # pandas would end the cell there
    return f"'{value}" if _NOT_READ_AS_TEXT.match(value) else value


def _cells(call: Document) -> list[Any]:
    cells = call | (call["cache"] or {})
    tokens, where = cells["tokens"] or {}, cells.get("where") or {}
    cells |= {f"{name}_tokens": count for name, count in tokens.items()}
    cells |= {f"where_{name}": value for name, value in where.items()}
    cells |= {
        "started_utc": datetime.fromtimestamp(call["started_ms"] // 1000, UTC).isoformat(" ")[:19],
        "cached_share": tokens.get("cached_share"),
        "also": [each["cause"] for each in cells.get("also", ())],
        "hint": cells["hint"] and orjson.dumps(cells["hint"]).decode(),
    }
    for name in _LISTS:
        cells[name] = as_text(" ".join(names)) if (names := cells.get(name)) else None
    for name in _FROM_TRAFFIC:
        if value := cells.get(name):
            cells[name] = as_text(value)
    return list(map(cells.get, COLUMNS))


def _label_cell(value: str | None) -> str | None:
    return as_text(value) if value and not _STEP_NUMBER.fullmatch(value) else value
