"""Joins the fragments of streamed Chat tool calls.

By the standard, a call's first fragment has its index, id and name, and the rest repeat the index.
Providers also leave out the index or always send 0, send the id late, change it or send none,
and repeat the name in every fragment.
"""

from msgspec import Struct

from agenthint_proxy.apis.base import MAX_TOOL_CALLS
from agenthint_proxy.apis.errors import TooLarge
from agenthint_proxy.facts.reply import ToolCall

MAX_TRAILING_SPACES = 256
CALL_BYTES = 512  # what a call takes beside its texts


class _OpenCall(Struct):
    index: int | None
    call_id: str = ""
    name: str = ""
    arguments: bytearray = bytearray()

    def goes_on_with(self, call_id: str, name: str, arguments: str) -> bool:
        """Whether a fragment at this call's index is more of it, and not the next call."""
        if not name or not self.name or (call_id and call_id == self.call_id):
            return True
        if self.call_id and not call_id:
            return True
        if name != self.name:
            return False
        ended = self.arguments[-MAX_TRAILING_SPACES:].rstrip().endswith(b"}")
        return not (ended and arguments.lstrip()[:1] in ("", "{"))


class ToolCalls:
    def __init__(self) -> None:
        self._calls: list[_OpenCall] = []
        self._latest: dict[tuple[str, int | None], _OpenCall] = {}
        """The latest call with an id and an index, where "" and None stand for any."""

    def add(self, index: int | None, call_id: str, name: str, arguments: str, whole: bool) -> int:
        """Returns about how many more bytes it keeps."""
        kept = len(more := arguments.encode())
        if not (whole or call_id or name) and arguments and self._calls and index == self._calls[-1].index:
            self._calls[-1].arguments += more  # nearly every fragment
            return kept
        call = None if whole else self._continued_by(index, call_id, name, arguments)
        if call is None:
            if len(self._calls) >= MAX_TOOL_CALLS:
                raise TooLarge
            self._calls.append(call := _OpenCall(index))
            self._latest["", None] = self._latest["", index] = call
            kept += CALL_BYTES
        if call_id and not call.call_id:
            call.call_id, kept = call_id, kept + len(call_id)
            self._latest[call_id, None] = self._latest[call_id, call.index] = call
        if not call.name:
            call.name, kept = name, kept + len(name)
        call.arguments += more
        return kept

    def _continued_by(self, index: int | None, call_id: str, name: str, arguments: str) -> _OpenCall | None:
        if call_id and (call := self._latest.get((call_id, index if name else None))):
            return call
        call = self._latest.get(("", index))
        return call if call and call.goes_on_with(call_id, name, arguments) else None

    def joined(self) -> list[ToolCall]:
        """A stray fragment, with neither id nor name, is no call."""
        return [
            ToolCall(call.call_id, call.name, call.arguments.decode())
            for call in self._calls
            if call.name or call.call_id
        ]
