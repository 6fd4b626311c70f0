"""Whose a call is, by the headers that the configuration names: its tenant, and its labels."""

from agenthint_proxy.agents.base import Headers
from agenthint_proxy.config.environment import TENANT_HEADER
from agenthint_proxy.config.keys import Config
from agenthint_proxy.facts.labels import label_from
from agenthint_proxy.facts.request import Declarations
from agenthint_proxy.facts.tenants import Tenants, scoped_id


def scope(declared: Declarations, headers: Headers, tenants: Tenants) -> bool:
    """Make the declared ids the tenant's own. False while tenants cannot be told apart."""
    if tenants.header is None:
        return True
    if (tenant := tenants.of(_value_of(tenants.header, headers, tenants))) is None:
        return False
    declared.tenant = tenant
    declared.session_id, declared.parent_id, declared.possible_parent_id = (
        each and scoped_id(each, tenant)
        for each in (declared.session_id, declared.parent_id, declared.possible_parent_id)
    )
    return True


def labels_in(headers: Headers, config: Config, tenants: Tenants) -> dict[str, str] | None:
    return {
        name: label_from(value)
        for name, header in config.label_headers.items()
        if (value := _value_of(header, headers, tenants).strip())
    } or None


def _value_of(name: str, headers: Headers, tenants: Tenants) -> str:
    """Our own header stands in for the tenant's, also where that is a label."""
    is_tenants = name.lower() == (tenants.header or "").lower()
    return headers.get(name) or (headers.get(TENANT_HEADER, "") if is_tenants else "")
