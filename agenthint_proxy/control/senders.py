"""Whose event it is, where a proxy serves several tenants."""

from agenthint_proxy.facts.event import Event
from agenthint_proxy.facts.tenants import Tenant, scoped_id
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.observe.tracker import Tracker

Sender = str | None
"""The value of the tenant header that the event's session sends. None when the event does not say."""


async def tenant_of(event: Event, sender: Sender, tracker: Tracker) -> Tenant:
    """Make the event's ids its tenant's own. An id as the proxy has published it needs no tenant."""
    tenant = tracker.tenants.of(sender or "")
    if tenant is None:
        raise Refusal(503, "store_unavailable", "tenants cannot be told apart until Valkey has been reached")
    if not tenant:
        return tenant
    named = await tracker.sessions.find(event.session_id) if event.session_id else None
    if named and named.tenant and (sender is None or named.tenant == tenant):
        tenant, event.session_id = named.tenant, named.id
    event.session_id, event.parent_session_id = (
        each and scoped_id(each, tenant) for each in (event.session_id, event.parent_session_id)
    )
    return tenant
