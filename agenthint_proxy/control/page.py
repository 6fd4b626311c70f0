"""Serves the page: the files in `static/`, as they are."""

from functools import cache
from pathlib import Path

from aiohttp import web

from agenthint_proxy.config.addresses import CONTROL_PATH
from agenthint_proxy.control.access import CHALLENGE
from agenthint_proxy.net.refusal import Refusal

_TOLD = "agenthint-token-refused"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
AS_IT_IS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
"""For every answer under /agenthint: a browser neither keeps it nor guesses its type."""
_PAGE_HEADERS = AS_IT_IS | {
    # Only our own files run, nothing is fetched from outside, and no string can become markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
}


@cache
def _files() -> dict[str, tuple[bytes, str]]:
    """By name, the content and its type."""
    files = (Path(__file__).parent / "static").iterdir()
    return {file.name: (file.read_bytes(), _TYPES[file.suffix]) for file in files if file.suffix in _TYPES}


def is_opened_in_browser(request: web.BaseRequest) -> bool:
    return request.headers.get("Accept", "").startswith("text/html")


def file(name: str) -> web.Response:
    if name not in _files():
        raise Refusal(404, "not_found", "the page has no such file")
    body, content_type = _files()[name]
    return web.Response(body=body, content_type=content_type, charset="utf-8", headers=_PAGE_HEADERS)


def locked(request: web.BaseRequest) -> web.Response:
    """What a person reads who has not given a token that opens the page.

    A browser that is challenged asks again without a word. One that is not keeps sending the wrong token.
    So a wrong one gets the word first, and the challenge on reloading, and a cookie says which is due.
    """
    is_wrong = "Authorization" in request.headers
    response = file("refused.html" if is_wrong else "locked.html")
    if is_wrong and _TOLD not in request.cookies:
        response.set_status(403)
        response.set_cookie(_TOLD, "1", path=CONTROL_PATH, httponly=True, samesite="Strict")
    else:
        response.set_status(401)
        response.headers.update(CHALLENGE)
        response.del_cookie(_TOLD, path=CONTROL_PATH)
    return response
