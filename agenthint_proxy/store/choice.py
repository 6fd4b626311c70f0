"""Which store a configuration asks for: SQLite in a folder, or Valkey for replicas."""

import importlib.util
import os
from collections.abc import Callable

from agenthint_proxy.config.errors import ConfigError
from agenthint_proxy.config.keys import Config
from agenthint_proxy.config.loading import Settings
from agenthint_proxy.facts.clock import Clock
from agenthint_proxy.facts.document import Document
from agenthint_proxy.facts.tenants import Tenants
from agenthint_proxy.sessions.registry import Registry
from agenthint_proxy.store.base import Store
from agenthint_proxy.store.local import LocalSessions
from agenthint_proxy.store.sqlite.database import FILE_NAME
from agenthint_proxy.store.sqlite.secret import tenant_secret
from agenthint_proxy.store.sqlite.store import SqliteStore
from agenthint_proxy.telemetry.logs import Log


def require_valkey_client() -> None:
    if not all(map(importlib.util.find_spec, ("valkey", "libvalkey"))):
        raise ConfigError(
            "stateUrl needs the extra `valkey`: install this package as agenthint-proxy[valkey]"
        )


def new_sessions(config: Config, registry: Registry, clock: Clock) -> LocalSessions:
    if config.state_url is None:
        return LocalSessions(registry, clock)
    require_valkey_client()
    from agenthint_proxy.store.valkey.sessions import FleetSessions

    return FleetSessions(registry, clock)


def open_store(
    settings: Settings,
    sessions: LocalSessions,
    tenants: Tenants,
    clock: Clock,
    log: Log,
    describe_upstreams: Callable[[], list[Document]],
) -> Store:
    config, registry = settings.config, sessions.registry
    if config.state_url is None:
        tenants.secret = tenant_secret(settings.state_dir) if tenants.header else None
        return SqliteStore(settings.state_dir, config, registry, clock, log)
    from agenthint_proxy.store.valkey.membership import Membership
    from agenthint_proxy.store.valkey.sessions import FleetSessions

    assert isinstance(sessions, FleetSessions)
    if os.path.exists(settings.state_dir / FILE_NAME):
        message = "with stateUrl, the sessions and calls in the state folder are not used; report and export"
        log("warning", f"{message} still read them with --state-dir", folder=str(settings.state_dir))
    return Membership(
        config.state_url, config.limits.max_calls, sessions, tenants, clock, log, describe_upstreams
    )
