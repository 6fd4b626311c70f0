"""What an upstream's URL stands for. The relay and `run` must agree on it."""

from yarl import URL


def base_path(upstream: URL) -> str:
    """Empty for a bare origin, to which every path passes as it is."""
    return upstream.raw_path.rstrip("/")


def v1_of(upstream: URL) -> str:
    """What the client's /v1 stands for."""
    return f"{upstream.origin()}{base_path(upstream) or '/v1'}"


def beside_v1(upstream: URL, path: str, keep_query: bool = False) -> URL:
    """Of a server's own endpoint, such as /metrics."""
    root = base_path(upstream).removesuffix("/v1")
    return upstream.with_path(root + path, encoded=True, keep_query=keep_query)


def has_origin_of(upstream: URL, url: URL) -> bool:
    return (url.scheme, url.host, url.port) == (upstream.scheme, upstream.host, upstream.port)


def is_under_base(upstream: URL, path: str) -> bool:
    return f"{path}/".startswith(f"{base_path(upstream)}/")
