"""Serves the page: the files in `static/`, as they are."""

from functools import cache
from pathlib import Path

from aiohttp import web

from agenthint_proxy.net.refusal import Refusal

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    # Only our own files run, nothing is fetched from outside, and no string can become markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


@cache
def _files() -> dict[str, bytes]:
    folder = Path(__file__).parent / "static"
    return {file.name: file.read_bytes() for file in folder.iterdir() if _extension(file.name) in _TYPES}


def _extension(name: str) -> str:
    return name.rpartition(".")[2]


def is_opened_in_browser(request: web.BaseRequest) -> bool:
    return request.headers.get("Accept", "").startswith("text/html")


def file(name: str) -> web.Response:
    if name not in _files():
        raise Refusal(404, "not_found", "the page has no such file")
    content_type = _TYPES[_extension(name)]
    return web.Response(body=_files()[name], content_type=content_type, charset="utf-8", headers=_HEADERS)


def locked(refusal: Refusal) -> web.Response:
    """What a person reads after cancelling the browser's question for the token."""
    response = file("locked.html")
    response.set_status(refusal.status)
    response.headers.update(refusal.headers or {})
    return response
