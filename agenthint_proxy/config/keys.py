"""The configuration's keys, types and defaults. `loading.py` gathers their values."""

import contextlib
import json
import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel
from yarl import URL

from agenthint_proxy.config.addresses import DEFAULT_HOST, DEFAULT_PORT
from agenthint_proxy.config.routers import PRESETS, Router
from agenthint_proxy.facts.amounts import KIB, MIB
from agenthint_proxy.facts.labels import MAX_LABELS, NAME, TRAITS, carries_key
from agenthint_proxy.facts.request import UNNAMED_UPSTREAM

HOUR_MS = 3_600_000
MAX_UPSTREAMS = 256


def _whole(value: object) -> object:
    """JSON has one number type, so 5.0 is an integer."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _http_url(value: str) -> str:
    # The message never quotes the URL, which may hold a key.
    problem = ValueError("must be an absolute http:// or https:// URL, such as http://localhost:8000/v1")
    value = value.strip()
    try:
        url = URL(value)
        (url.raw_host or "").encode("idna")  # refuses what could never be looked up, such as "a..b"
    except ValueError:
        raise problem from None
    if url.scheme not in ("http", "https") or not url.host or not url.port or re.search(r"\s", value):
        raise problem
    return value


_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")


def _valkey_url(value: str) -> str:
    # The message never quotes the URL, which may hold a password.
    with contextlib.suppress(ValueError):
        url = URL(value := value.strip())
        is_valkey = url.scheme in ("redis", "rediss", "valkey", "valkeys")
        if (
            is_valkey
            and url.host
            and url.port != 0
            and re.fullmatch("/?[0-9]*", url.path)
            and not url.fragment
            # The client would take any option from it, also those that break it or turn a check off.
            and set(url.query) <= set(_TLS_FILES if url.scheme in ("rediss", "valkeys") else ())
        ):
            return value
    raise ValueError(
        "must be a URL such as redis://HOST:6379, rediss:// for TLS, with any password percent-escaped"
        f" and no query but, for TLS, {', '.join(_TLS_FILES)}"
    )


def _matching(pattern: str, meaning: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"must be {meaning}")
        return value

    return AfterValidator(check)


def _known_router(value: str | None) -> str | None:
    if value is not None and value not in PRESETS:
        raise ValueError(f"must be one of {', '.join(PRESETS)}; for another router set routerHeaders")
    return value


def _upstream_name(value: str) -> str:
    if value == UNNAMED_UPSTREAM:
        raise ValueError("this name stands for the unnamed upstream; give its URL without a name")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", value):
        raise ValueError(
            "a name is 1 to 64 letters, digits, '_', '.' or '-', and starts with one of the first two"
        )
    return value


def prefix_of(upstream: str) -> str:
    """What comes before /v1 in the proxy's paths for the upstream of this name."""
    return "" if upstream == UNNAMED_UPSTREAM else f"/u/{upstream}"


_NOT_LABELS = (*TRAITS, "cause", "direction", "job", "instance")


def _label_name(value: str) -> str:
    if not NAME.fullmatch(value):
        raise ValueError("a label's name is 1 to 32 letters, digits or '_', and starts with a letter")
    if value in _NOT_LABELS:
        raise ValueError("the report or the metrics have this name already; choose another")
    return value


def _label_header(value: str) -> str:
    if carries_key(value):
        raise ValueError("this header carries a key, and a label's values are stored and shown")
    return value


Count = Annotated[int, Field(ge=0, le=2**53 - 1), BeforeValidator(_whole)]
Positive = Annotated[int, Field(ge=1, le=2**53 - 1), BeforeValidator(_whole)]
Port = Annotated[int, Field(ge=0, le=65535), BeforeValidator(_whole)]
Text = Annotated[str, _matching(r"(?s).*\S.*", "text that is not blank")]
Folder = Annotated[
    str,
    _matching(  # "C:\temp" is valid JSON, with a tab in it
        r"(?!\s)[^\x00-\x1f]+(?<!\s)",
        r"a path with no space at either end and no control character; in JSON, write a backslash as \\",
    ),
]
VariableName = Annotated[str, _matching(r"[A-Za-z_][A-Za-z0-9_]*", "the name of an environment variable")]
HeaderName = Annotated[str, _matching(r"[A-Za-z0-9_.-]+", "the name of an HTTP header")]
HostName = Annotated[str, _matching(r"[A-Za-z0-9_.-]+", "a host name, without scheme, port or wildcard")]
Url = Annotated[str, AfterValidator(_http_url)]
RouterName = Annotated[
    str | None, AfterValidator(_known_router), Field(json_schema_extra={"enum": [*PRESETS, None]})
]
Policy = Literal["mean", "p50", "p90", "max"]
USUAL_POLICY: Policy = "p90"
LogLevel = Literal["debug", "info", "warning", "error"]


class Section(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, strict=True, defer_build=True
    )


class Reporting(Section):
    enabled: bool = False
    endpoint: str = ""
    token_env: VariableName = "AGENTHINT_TOKEN"
    timeout_ms: Positive = 3000
    max_retries: Count = 2
    queue_limit: Positive = 10_000

    @field_validator("endpoint")
    @classmethod
    def _empty_or_url(cls, value: str) -> str:
        return value and _http_url(value)

    @model_validator(mode="after")
    def _endpoint_when_enabled(self) -> Self:
        if self.enabled and not self.endpoint:
            raise ValueError("reporting.endpoint is required when reporting.enabled is true")
        return self


class Limits(Section):
    max_request_bytes: Positive = 512 * MIB
    max_inspect_bytes: Positive = 64 * MIB
    max_held_bytes: Positive = 128 * MIB
    max_inflated_bytes: Positive = 64 * MIB
    max_messages: Positive = 100_000
    max_event_bytes: Positive = 32 * MIB
    max_header_bytes: Positive = 64 * KIB
    max_headers: Positive = 256
    max_control_bytes: Positive = 256 * KIB
    max_hook_bytes: Positive = 16 * MIB
    max_sessions: Positive = 10_000
    max_calls: Positive = 200_000
    upload_idle_ms: Positive = 60_000
    client_keep_alive_ms: Positive = 120_000
    connect_timeout_ms: Positive = 10_000
    upstream_idle_ms: Count = 0
    upstream_keep_alive_ms: Positive = 4000
    drain_delay_ms: Count = 3000
    shutdown_grace_ms: Count = 25_000


class RouterHeaders(Section):
    """Header names to send beside, or instead of, a preset's."""

    session: HeaderName | None = None
    parent: HeaderName | None = None
    priority: HeaderName | None = None
    priority_order: Literal["higherFirst", "lowerFirst"] = "higherFirst"


class UpstreamKeys(Section):
    """The keys that each upstream may set for itself."""

    enabled: bool = True
    attended: bool = True
    dialect: Literal["pi", "v1"] = "pi"
    router: RouterName = None
    router_priority: bool = False
    router_headers: RouterHeaders = RouterHeaders()
    router_token_env: VariableName | None = None
    strict_priority: bool = True
    strict_priority_env: VariableName = "AGENTHINT_STRICT_PRIORITY"
    strict_priority_token_env: VariableName | None = None
    schedule: bool = False
    cache_tokens: Positive | None = None
    max_hold_ms: Count = 45_000
    max_batch_hold_ms: Count = 240_000

    @property
    def router_preset(self) -> Router:
        return PRESETS[self.router] if self.router else Router()


SECRET_KEYS = ("router_token_env", "strict_priority_token_env")


class NamedUpstream(UpstreamKeys):
    """A key that is left out has the value of the top level, unless it names a secret."""

    url: Url


class Config(UpstreamKeys):
    """Configuration of agenthint-proxy. Every key is optional; docs/configuration.md explains each."""

    json_schema: str | None = Field(None, alias="$schema")

    upstream: Url | None = None
    upstreams: dict[Annotated[str, AfterValidator(_upstream_name)], NamedUpstream] = Field(
        {}, max_length=MAX_UPSTREAMS
    )
    host: Annotated[Text, AfterValidator(lambda host: host.strip("[]"))] = DEFAULT_HOST
    port: Port = DEFAULT_PORT
    state_dir: Folder | None = None
    state_url: Annotated[str, AfterValidator(_valkey_url)] | None = None
    tenant_header: HeaderName | None = None
    label_headers: dict[
        Annotated[str, AfterValidator(_label_name)], Annotated[HeaderName, AfterValidator(_label_header)]
    ] = Field({}, max_length=MAX_LABELS)
    allowed_hosts: list[HostName] = []
    log_level: LogLevel = "info"
    log_calls: bool = False

    agent_type: Text | None = None
    lineage: dict[str, Any] | None = None
    """Unused. A file of pi-agenthint 0.3 may have it."""

    pause_after_ms: Count = 30_000
    tool_pause_after_ms: Count = 180_000
    suspend_after_ms: Count = 90_000
    finalize_after_ms: Positive = 2 * HOUR_MS
    forget_after_ms: Positive = 14 * 24 * HOUR_MS
    human_approval_wait_ms: Count = 300_000
    human_input_wait_ms: Count = 60_000

    cache_control: bool = True
    cache_ttl_s: Count | None = None
    cache_ttl_rule: Literal["adaptive", "simple"] = "adaptive"
    priority: bool = True
    prediction: bool = True
    prediction_window: Positive = 20
    prediction_policy: Policy | None = USUAL_POLICY
    prediction_min_samples: Positive = 3

    reporting: Reporting = Reporting()
    limits: Limits = Limits()

    @field_validator("reporting", mode="before", json_schema_input_type=Reporting | None)
    @classmethod
    def _null_means_defaults(cls, value: Any) -> Any:
        return {} if value is None else value

    @model_validator(mode="after")
    def _one_proxy_for_a_schedule(self) -> Self:
        if self.state_url and (self.schedule or any(each.schedule for each in self.upstreams.values())):
            raise ValueError(
                "schedule cannot be used with stateUrl, since a schedule must see all of a server's calls. "
                "Put the replicas in front of the router, and behind it one proxy with schedule, and without "
                "stateUrl, before each server"
            )
        return self

    def by_upstream(self) -> dict[str, Self]:
        """For each upstream, the configuration that it would have as the only one."""
        configs = {UNNAMED_UPSTREAM: self} if self.upstream else {}
        for name, entry in self.upstreams.items():
            own = {key: getattr(entry, key) for key in (*entry.model_fields_set, *SECRET_KEYS)}
            configs[name] = self.model_copy(update={"upstream": own.pop("url"), **own})
        return configs


if __name__ == "__main__":  # writes config.schema.json
    print(json.dumps(Config.model_json_schema(), indent=2))
