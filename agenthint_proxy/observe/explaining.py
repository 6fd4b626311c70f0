"""Corrects the counts of each call that ends, and says why it has hit or missed the provider's cache."""

from collections.abc import Callable
from functools import partial

from xxhash import xxh3_64_intdigest

from agenthint_proxy.agents.base import Headers
from agenthint_proxy.apis.errors import Unreadable
from agenthint_proxy.cache.counting import settle
from agenthint_proxy.cache.ended_call import EndedCall
from agenthint_proxy.cache.explainer import explain, explain_first
from agenthint_proxy.cache.inspector import Inspector
from agenthint_proxy.cache.openings import Openings
from agenthint_proxy.cache.provider import LLAMA_CPP, Provider
from agenthint_proxy.cache.traffic import Traffic
from agenthint_proxy.facts.outline import SentPrompt
from agenthint_proxy.facts.recent import Recent
from agenthint_proxy.facts.reply import Reply
from agenthint_proxy.facts.request import Prompt
from agenthint_proxy.observe.tracker import Attempt
from agenthint_proxy.telemetry.logs import Log

REMEMBERED_PROVIDERS, REMEMBERED_SERVERS = 1024, 32

_HOST_HEADERS = ("x-litellm-model-id", "x-litellm-model-api-base", "x-portkey-last-used-option-index")


class Explainer:
    """Of one server. No method raises."""

    def __init__(self, traffic: Traffic, log: Log) -> None:
        self._providers: Recent[Provider] = Recent(REMEMBERED_PROVIDERS)
        self._inspector, self._openings, self._log = Inspector(), Openings(), log
        self.traffic = traffic

    def begin(self, attempt: Attempt, prompt: Prompt) -> None:
        """Note in the attempt what `explain` will need of its prompt."""
        if attempt.call:
            attempt.outline = prompt.outline
            try:
                attempt.details = self._inspector.details(prompt, attempt.call.last_prompt)
            except Unreadable:
                pass  # the outline alone will do
            except Exception as error:
                self._log.fault("cache_explaining", error)

    def explain(self, attempt: Attempt, reply: Reply, headers: Headers, now: float) -> SentPrompt | None:
        """Fill in the record's `cache`. Returns what the session's next prompt is to be compared with."""
        try:
            return self._explain(attempt, reply, headers, now)
        except Exception as error:
            self._log.fault("cache_explaining", error)
            return None

    def _explain(self, attempt: Attempt, reply: Reply, headers: Headers, now: float) -> SentPrompt | None:
        record, session, usage = attempt.record, attempt.session, reply.usage
        key = session.tenant if session else 0, record.upstream, record.api, record.model
        provider = self._providers.get(key) or self._providers.put(key, Provider.of(record.api, record.model))
        if usage.prefill_ms is not None or headers.get("Server") == LLAMA_CPP:
            provider.note_llama_cpp()
        usage.self_hosted = provider.server is not None
        if not (session and attempt.call and attempt.outline):
            settle(usage, provider)
            self.traffic.add(record.number, usage, is_first=True)
            return None
        earlier = attempt.call.last_prompt
        call = EndedCall(
            session.id,
            attempt.outline,
            attempt.details,
            record.upstream,
            provider,
            self.traffic,
            record.sent,
            now,
            reply,
            _host(reply, headers),
            attempt.call.position == 1,
        )
        record.cache, sent = explain(earlier, call) if earlier else explain_first(call, self._openings)
        self.traffic.add(session.id, usage, is_first=not earlier)
        return sent


class Explainers:
    """Upstreams that lead to one server share its cache. What has been learned outlasts a reload."""

    def __init__(self, cache_tokens: Callable[[str], int | None], log: Log) -> None:
        self._by_server: Recent[Explainer] = Recent(REMEMBERED_SERVERS)
        self._cache_tokens, self._log = cache_tokens, log

    def of(self, server: str) -> Explainer:
        known, traffic = self._by_server, Traffic(partial(self._cache_tokens, server))
        return known.get(server) or known.put(server, Explainer(traffic, self._log))


def _host(reply: Reply, headers: Headers) -> int:
    if not (reply.host or any(map(headers.get, _HOST_HEADERS))):
        return 0
    return xxh3_64_intdigest(ascii([reply.host, *map(headers.get, _HOST_HEADERS)]).encode())
