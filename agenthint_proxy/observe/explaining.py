"""Corrects the counts of each call that ends, and says why it has hit or missed the provider's cache."""

import copy
from collections.abc import Callable
from typing import Self

from xxhash import xxh3_64_intdigest

from agenthint_proxy.agents.base import Headers
from agenthint_proxy.cache.counting import settle
from agenthint_proxy.cache.ended_call import EndedCall
from agenthint_proxy.cache.explainer import explain, explain_first
from agenthint_proxy.cache.openings import Openings
from agenthint_proxy.cache.provider import LLAMA_CPP, Provider
from agenthint_proxy.cache.traffic import Traffic
from agenthint_proxy.facts.outline import SentPrompt
from agenthint_proxy.facts.recent import Recent
from agenthint_proxy.facts.reply import Reply
from agenthint_proxy.observe.tracker import Attempt
from agenthint_proxy.telemetry.logs import Log

REMEMBERED_PROVIDERS, REMEMBERED_SERVERS = 1024, 32

_HOST_HEADERS = ("x-litellm-model-id", "x-litellm-model-api-base", "x-portkey-last-used-option-index")


class CacheExplaining:
    def __init__(self, log: Log) -> None:
        self._providers: Recent[Provider] = Recent(REMEMBERED_PROVIDERS)
        self._servers: Recent[Traffic] = Recent(REMEMBERED_SERVERS)
        self._traffic, self._openings, self._log = Traffic(), Openings(), log

    def for_server(self, server: str, given_size: Callable[[], int | None]) -> Self:
        """Upstreams that lead to one server share its cache. What has been learned outlasts a reload."""
        explaining = copy.copy(self)
        explaining._traffic = traffic = self._servers.get(server) or self._servers.put(server, Traffic())  # noqa: SLF001
        traffic.given_size = given_size
        return explaining

    def explain(self, attempt: Attempt, reply: Reply, headers: Headers, now: float) -> SentPrompt | None:
        """Fill in the record's `cache`. Returns what the session's next prompt is to be compared with."""
        try:
            return self._explain(attempt, reply, headers, now)
        except Exception as error:
            self._log.fault("cache_explaining", error)
            return None

    def _explain(self, attempt: Attempt, reply: Reply, headers: Headers, now: float) -> SentPrompt | None:
        record, session, usage, sent = attempt.record, attempt.session, reply.usage, None
        key = session.tenant if session else 0, record.upstream, record.api, record.model
        provider = self._providers.get(key) or self._providers.put(key, Provider.of(record.api, record.model))
        if usage.prefill_ms is not None or headers.get("Server") == LLAMA_CPP:
            provider.note_llama_cpp()
        usage.self_hosted = provider.server is not None
        owner: object = record.number
        earlier = None
        if session and attempt.call and attempt.outline:
            owner, earlier = session.id, attempt.call.last_prompt
            call = EndedCall(
                session.id,
                attempt.outline,
                record.upstream,
                provider,
                self._traffic,
                record.sent,
                now,
                reply,
                _host(reply, headers),
                attempt.call.position == 1,
            )
            record.cache, sent = (
                explain(earlier, call) if earlier else explain_first(call, self._openings, key)
            )
        else:
            settle(usage, provider)
        if usage.input:
            self._traffic.add(owner, usage.input + (usage.output or 0), None if earlier else usage.cached)
        return sent


def _host(reply: Reply, headers: Headers) -> int:
    if not (reply.host or any(map(headers.get, _HOST_HEADERS))):
        return 0
    return xxh3_64_intdigest(ascii([reply.host, *map(headers.get, _HOST_HEADERS)]).encode())
