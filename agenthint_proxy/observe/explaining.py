"""Says why each call that ends has hit or missed the provider's cache."""

from agenthint_proxy.cache.explainer import EndedCall, Explainer
from agenthint_proxy.facts.outline import SentPrompt
from agenthint_proxy.facts.reply import Reply
from agenthint_proxy.observe.tracker import Attempt
from agenthint_proxy.telemetry.logs import Log


class CacheExplaining:
    def __init__(self, log: Log) -> None:
        self._explainer, self._log = Explainer(), log

    def explain(self, attempt: Attempt, reply: Reply, now: float) -> SentPrompt | None:
        """Fill in the record's `cache`. Returns what the session's next prompt is to be compared with."""
        record = attempt.record
        if attempt.call is None or attempt.outline is None:
            return None
        try:
            call = EndedCall(
                attempt.outline,
                record.upstream,
                record.api == "messages",
                record.sent,
                now,
                reply.usage,
                reply.declined_to_cache,
            )
            record.cache = self._explainer.explain(attempt.call.last_prompt, call)
            return call.as_sent()
        except Exception as error:
            self._log.fault("cache_explaining", error)
            return None
