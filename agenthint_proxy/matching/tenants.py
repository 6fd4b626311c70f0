"""Shows matching one tenant's sessions only."""

from collections.abc import Collection

from agenthint_proxy.facts.request import SystemAndTools
from agenthint_proxy.facts.tenants import Tenant
from agenthint_proxy.matching.index import Candidates
from agenthint_proxy.matching.keys import Key, for_tenant
from agenthint_proxy.sessions.session import Session


class _OfTenant:
    def __init__(self, everyones: Candidates, tenant: Tenant) -> None:
        self._everyones, self._tenant = everyones, tenant

    def by_id(self, session_id: str) -> Session | None:
        session = self._everyones.by_id(session_id)
        return session if session and session.tenant == self._tenant else None

    def by_keys(self, keys: Collection[Key], system_and_tools: SystemAndTools) -> dict[Key, list[Session]]:
        plain = dict(zip(for_tenant(keys, self._tenant), keys, strict=True))
        return {plain[key]: found for key, found in self._everyones.by_keys(plain, system_and_tools).items()}


def of_tenant(candidates: Candidates, tenant: Tenant) -> Candidates:
    return _OfTenant(candidates, tenant) if tenant else candidates
