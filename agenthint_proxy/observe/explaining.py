"""Corrects the counts of each call that ends, and says why it has hit or missed the provider's cache."""

from agenthint_proxy.cache.counting import settle
from agenthint_proxy.cache.explainer import EndedCall, explain
from agenthint_proxy.cache.provider import Provider
from agenthint_proxy.facts.outline import SentPrompt
from agenthint_proxy.facts.recent import Recent
from agenthint_proxy.facts.reply import Reply
from agenthint_proxy.observe.tracker import Attempt
from agenthint_proxy.telemetry.logs import Log

REMEMBERED_PROVIDERS = 1024


class CacheExplaining:
    def __init__(self, log: Log) -> None:
        self._providers: Recent[Provider] = Recent(REMEMBERED_PROVIDERS)
        self._log = log

    def explain(self, attempt: Attempt, reply: Reply, now: float) -> SentPrompt | None:
        """Fill in the record's `cache`. Returns what the session's next prompt is to be compared with."""
        record = attempt.record
        try:
            provider = self._provider_of(attempt)
            if attempt.call is None or attempt.outline is None:
                settle(reply.usage, provider)
                return None
            call = EndedCall(attempt.outline, record.upstream, provider, record.sent, now, reply)
            record.cache, sent = explain(attempt.call.last_prompt, call)
            return sent
        except Exception as error:
            self._log.fault("cache_explaining", error)
            return None

    def _provider_of(self, attempt: Attempt) -> Provider:
        record, tenant = attempt.record, attempt.session.tenant if attempt.session else 0
        key = tenant, record.upstream, record.api, record.model
        if (provider := self._providers.get(key)) is None:
            self._providers.put(key, provider := Provider(record.api == "messages"))
        return provider
