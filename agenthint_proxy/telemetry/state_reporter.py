"""Sends each change of state to a collector."""

import math

import orjson
from yarl import URL

from agenthint_proxy.config.keys import Config
from agenthint_proxy.facts.clock import Clock
from agenthint_proxy.facts.document import Document
from agenthint_proxy.hint import pi
from agenthint_proxy.net import outbound
from agenthint_proxy.sessions.session import Session
from agenthint_proxy.sessions.status import Reason
from agenthint_proxy.telemetry.delivery import Delivery, Post, Recipient
from agenthint_proxy.telemetry.logs import Log


def payload(session: Session, clock: Clock, config: Config) -> Document:
    status = session.status
    report = {"session": pi.lineage(session), "agent_status": pi.agent_status(status, clock.unix_offset)}
    if status.waiting:
        is_approval = status.question is Reason.APPROVAL
        budget = config.human_approval_wait_ms if is_approval else config.human_input_wait_ms
        left_s = max(0, math.ceil((budget - (clock() - status.wait_began)) / 1000))
        report["prediction"] = {"expected_resume_s": left_s, "next_action": {"state": "running"}}
    return report


def _collector(config: Config) -> Recipient:
    keys = config.reporting
    return Recipient(
        URL(keys.endpoint), keys.token_env, keys.timeout_ms, keys.max_retries, keys.queue_limit, config.limits
    )


class StateReporter:
    def __init__(self, config: Config, clock: Clock, log: Log) -> None:
        self._config, self._clock, self._log = config, clock, log
        self.delivery = Delivery(_collector(config), "a report", "reporter", log)

    def configure(self, config: Config) -> None:
        self._config = config
        if config.reporting.enabled:
            self.delivery.recipient = _collector(config)

    def health(self) -> Document:
        enabled = self._config.reporting.enabled
        endpoint = outbound.displayed(self.delivery.recipient.url) if enabled else ""
        return {"enabled": enabled, "endpoint": endpoint, **self.delivery.health()}

    def follow(self, old: Session | None, new: Session | None) -> None:
        """Report each change of state, but none of a session that may be alive in another proxy."""
        if not self._config.reporting.enabled or new is None or new.dormant:
            return
        if old and not old.dormant and old.status.looks_like(new.status):
            return
        try:
            self.delivery.add(Post(orjson.dumps(payload(new, self._clock, self._config))))
        except Exception as error:
            self._log.fault("reporter", error)
