"""Where a request goes at one upstream. No request can lead it to another origin."""

import re
from typing import NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from yarl import URL

from agenthint_proxy.net import outbound
from agenthint_proxy.net.base_urls import base_path, has_origin_of, is_under_base, v1_of
from agenthint_proxy.net.refusal import Refusal

_SESSION_PREFIX = re.compile(r"/s/([^/]+)(?=/v1(/|$))")
_SEPARATOR = re.compile(r"[/\\]")


class Route(NamedTuple):
    url: URL
    path: str
    session_id: str | None = None
    session_prefix: str = ""


def not_a_forward_proxy() -> Refusal:
    return Refusal(
        403,
        "not_a_forward_proxy",
        "only the configured upstream is served. Unset HTTP_PROXY and HTTPS_PROXY for the agent, and set "
        "its base URL to this proxy instead, for example OPENAI_BASE_URL=http://127.0.0.1:8787/v1",
    )


def _climbs_out(path: str) -> bool:
    """Whether any server's reading of the dot segments could lead above the path's start."""
    if ".." not in path and "%" not in path:
        return False
    decoded = unquote(unquote(path))
    depth = 0
    # An escaped slash may or may not part two segments, so it never adds depth.
    for raw in path.split("/") if ".." in decoded else ():
        names = [name.partition(";")[0] for name in _SEPARATOR.split(unquote(unquote(raw)))]
        depth += -names.count("..") if ".." in names else any(name not in ("", ".") for name in names)
        if depth < 0:
            return True
    return False


class Routes:
    """The paths of one upstream."""

    def __init__(self, upstream: str, prefix: str = "") -> None:
        self.prefix = prefix
        """What comes before its /v1: /u/NAME, or nothing."""
        self.upstream, self.credentials = outbound.without_credentials(URL(upstream))
        self.authority = self.upstream.host_port_subcomponent
        self._origin = str(self.upstream.origin())
        self._base = base_path(self.upstream)
        self._query = upstream.partition("#")[0].partition("?")[2]

    def describe(self) -> str:
        return v1_of(self.upstream)

    def route(self, target: str) -> Route:
        """`target` is the request line's, still escaped."""
        if not target.startswith("/"):
            return self.absolute(URL(target, encoded=True))
        return self._relative(target.removeprefix(self.prefix))

    def fit(self, url: URL) -> int:
        """How closely a forward proxy's request names this upstream. 0 for another origin."""
        if not has_origin_of(self.upstream, url):
            return 0
        return 2 + len(self._base) if self.is_under_base(url.raw_path) else 1

    def is_under_base(self, path: str) -> bool:
        return is_under_base(self.upstream, path)

    def _relative(self, target: str) -> Route:
        path, _, query = target.partition("?")
        session_id = None
        if prefix := _SESSION_PREFIX.match(path):
            session_id, path = unquote(prefix[1], errors="backslashreplace"), path[prefix.end() :]
        if self._base and (path == "/v1" or path.startswith("/v1/")):
            path = path[len("/v1") :]
        return Route(self._url(path, query), path, session_id, prefix[0] if prefix else "")

    def absolute(self, url: URL) -> Route:
        if not self.is_under_base(url.raw_path):
            return self._relative(url.raw_path_qs)
        path = url.raw_path.removeprefix(self._base)
        return Route(self._url(path, url.raw_query_string), path)

    def location_for_client(self, location: str, route: Route) -> str:
        """An address in a reply, which the upstream wrote for its own paths and the client reads by ours."""
        try:
            target = urlsplit(urljoin(str(route.url), location))
            if URL(f"{target.scheme}://{target.netloc}").origin() != self.upstream.origin():
                return location
        except ValueError:
            return location
        if "://" in location.partition("?")[0]:  # it means the same wherever it is read
            return location
        # The configured query may hold a key, and is added again when the client comes back.
        ours = self._query.split("&")
        query = "&".join(pair for pair in target.query.split("&") if pair not in ours)
        if not self.is_under_base(target.path) or target.path.startswith("//"):
            return target._replace(query=query).geturl()  # no path of the proxy leads there
        path = f"/v1{target.path.removeprefix(self._base)}" if self._base else target.path
        prefix = self.prefix + (route.session_prefix if f"{path}/".startswith("/v1/") else "")
        return target._replace(scheme="", netloc="", path=prefix + path, query=query).geturl()

    def _url(self, path: str, query: str) -> URL:
        if self._base and _climbs_out(path):
            raise Refusal(400, "path_outside_upstream", "the path leads outside the upstream's base path")
        if self._query:
            sent = query.split("&") if query else []
            query = "&".join(sent + [pair for pair in self._query.split("&") if pair not in sent])
        return URL(f"{self._origin}{self._base}{path}{'?' if query else ''}{query}", encoded=True)
