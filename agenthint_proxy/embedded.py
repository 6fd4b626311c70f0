"""The Python API: a proxy that serves from a thread of its host, and changes nothing else there."""

import asyncio
import contextlib
import os
import selectors
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any, Self
from urllib.parse import quote, urlsplit

import orjson

from agenthint_proxy.app import Proxy
from agenthint_proxy.config.errors import ConfigError
from agenthint_proxy.config.keys import prefix_of
from agenthint_proxy.config.keywords import from_keywords
from agenthint_proxy.config.loading import Settings
from agenthint_proxy.control.events import declare
from agenthint_proxy.facts.document import Document
from agenthint_proxy.facts.ids import session_id_from
from agenthint_proxy.facts.labels import name_to_add_up_by
from agenthint_proxy.facts.request import UNNAMED_UPSTREAM
from agenthint_proxy.net.forking import drop_copies
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.store.call_storage import PAGE, Unavailable
from agenthint_proxy.telemetry.logs import Log

__all__ = ["ConfigError", "RunningProxy", "start"]


def start(
    upstream: str | None = None, *, config: str | os.PathLike[str] | None = None, port: int = 0, **keys: Any
) -> "RunningProxy":
    """Start a proxy on a free port, and return once it listens. Raises ConfigError.

    `keys` are the configuration's keys in snake case, and beat those of the file `config`.
    Without a `state_dir`, sessions and calls are kept in a temporary folder until the proxy is closed.
    Nothing is logged without a `log_level` or `log_calls`.
    """
    keys |= {"upstream": upstream, "port": port}
    settings = from_keywords(os.fspath(config) if config else None, keys)
    if not settings.config.by_upstream():
        raise ConfigError('no upstream: give one, as in start(upstream="http://localhost:8000/v1")')
    return RunningProxy(settings)


class RunningProxy:
    """What `start` returns. Close it, or use it in `with` or `async with`. It is thread-safe.

    A forked worker can use its URLs. Any other method raises RuntimeError there.
    """

    url: str
    """Its origin, such as http://127.0.0.1:40123. The live page is at /agenthint/ui."""

    def __init__(self, settings: Settings) -> None:
        self._started: Future[Proxy] = Future()
        self._ended: Future[None] = Future()
        self._ended.set_running_or_notify_cancel()  # a task that is cancelled cannot call the ending off
        self._lock, self._is_closed = threading.Lock(), False
        self._process_id = os.getpid()
        self._thread = threading.Thread(
            target=self._run, args=(settings,), name="agenthint-proxy", daemon=True
        )
        self._thread.start()
        if error := self._started.exception():
            self._thread.join()
            raise error
        self._proxy = self._started.result()
        self.url = self._proxy.url
        _serving[self] = self._selector

    @property
    def base_url(self) -> str:
        """For an OpenAI client: that of the unnamed upstream, or of the only one."""
        return self.base_url_for()

    def base_url_for(self, upstream: str | None = None, *, session_id: str | None = None) -> str:
        """The base URL of a named upstream, or one that declares a session's id, or both."""
        names = list(self._proxy.config.by_upstream())
        name = upstream or (names[0] if len(names) == 1 else UNNAMED_UPSTREAM)
        if name not in names:
            raise LookupError(f"give base_url_for() one of the upstreams {', '.join(names)}")
        if session_id in ("", ".", ".."):  # a client would drop it from the path
            raise ValueError(f"{session_id!r} cannot be a session's id in a URL")
        session = "" if session_id is None else f"/s/{quote(session_id, safe='')}"
        return f"{self.url}{prefix_of(name)}{session}/v1"

    def event(self, name: str, **members: object) -> Document:
        """Tell the proxy what an agent is doing, and return the session's id and new state.

        Raises LookupError when no session, or more than one, fits, and ValueError for a malformed event.
        """
        body = orjson.dumps({**members, "event": name})
        try:
            return self._ask(partial(declare, body, None, self._proxy.tracker))
        except Refusal as refusal:
            raise (ValueError if refusal.status == 400 else LookupError)(str(refusal)) from None

    def status(self) -> Document:
        """What GET /agenthint gives."""
        return self._ask(self._proxy.status.overview)

    def calls(self, session_id: str | None = None) -> Iterator[Document]:
        """The finished calls in the log, oldest first. Raises OSError if the log cannot be read."""
        fetch = partial(self._proxy.status.page_of_calls, session_id and session_id_from(session_id), None)

        def every_call() -> Iterator[Document]:
            page: Document = {"next": None}
            while (page := self._ask(partial(fetch, page["next"], PAGE)))["calls"]:
                yield from page["calls"]

        self._refuse_if_forked()
        return every_call()

    def report(self, session_id: str | None = None, *, by: str | None = None) -> Document:
        """What `report --json` gives, and `by` is its `--by`. Raises OSError if the log cannot be read."""
        session_id, by = session_id and session_id_from(session_id), by and name_to_add_up_by(by)
        return self._ask(partial(self._proxy.calls.report, session_id, None, by))

    def close(self) -> None:
        """Finalize its sessions, let open calls finish, and stop. A second call does nothing."""
        self._begin_closing()
        self._thread.join()
        self._ended.result()

    async def aclose(self) -> None:
        """`close`, without holding up the caller's event loop."""
        self._begin_closing()
        await asyncio.wait([asyncio.wrap_future(self._ended)])
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if os.getpid() == self._process_id:  # a forked worker leaves the block on its way out
            self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if os.getpid() == self._process_id:
            await self.aclose()

    def _refuse_if_forked(self) -> None:
        if os.getpid() != self._process_id:
            raise RuntimeError(
                f"the proxy runs in the process that started it; from a forked one, use HTTP at {self.url}"
            )

    def _begin_closing(self) -> None:
        self._refuse_if_forked()
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                self._loop.call_soon_threadsafe(self._stop.set)

    def _ask(self, question: Callable[[], Awaitable[Document]]) -> Document:
        """Run it on the proxy's loop. The answer is plain JSON, and shares nothing with the proxy."""

        async def answer() -> bytes:
            try:
                return orjson.dumps(await question())
            except Unavailable as error:
                raise OSError(f"the call log cannot be read: {error}") from None

        self._refuse_if_forked()
        with self._lock:
            if self._is_closed:
                raise RuntimeError("the proxy is closed")
            answered = asyncio.run_coroutine_threadsafe(answer(), self._loop)
        copy: Document = orjson.loads(answered.result())
        return copy

    def _run(self, settings: Settings) -> None:
        try:
            with contextlib.ExitStack() as stack:
                config = settings.config
                if not config.state_dir:
                    # Not TemporaryDirectory, which a forked worker would remove as it exits.
                    folder = tempfile.mkdtemp(prefix="agenthint-proxy-")
                    stack.callback(shutil.rmtree, folder, ignore_errors=True)
                    settings = replace(settings, config=config.model_copy(update={"state_dir": folder}))
                is_logged = config.log_calls or "log_level" in config.model_fields_set
                log = Log(config.log_level, sys.stderr if is_logged else None)
                stack.callback(log.close)
                # Not uvloop, whose pipes and resolver threads last as long as the process.
                self._selector = selectors.DefaultSelector()
                new_loop = partial(asyncio.SelectorEventLoop, self._selector)
                runner = stack.enter_context(asyncio.Runner(loop_factory=new_loop))
                log.take_errors_of(runner.get_loop())
                runner.run(self._serve(settings, log))
        except BaseException as error:
            (self._ended if self._started.done() else self._started).set_exception(error)
        else:
            self._ended.set_result(None)

    async def _serve(self, settings: Settings, log: Log) -> None:
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        proxy = Proxy(settings, log)
        async with proxy.serving():
            self._started.set_result(proxy)
            await self._stop.wait()
            await proxy.end_sessions()


_serving: weakref.WeakKeyDictionary[RunningProxy, selectors.BaseSelector] = weakref.WeakKeyDictionary()


def _leave_sockets_to_parent() -> None:
    for proxy, selector in _serving.items():
        if watched := selector.get_map():  # there is none once its loop has closed
            drop_copies({key.fd for key in watched.values()}, urlsplit(proxy.url).port or 80)
    _serving.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_sockets_to_parent)
