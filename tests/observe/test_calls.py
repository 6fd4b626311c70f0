"""What a call's record says, and who is told of it."""

import json

from multidict import CIMultiDict

from agenthint_proxy.apis import api_at
from agenthint_proxy.telemetry.calls import document
from tests.support import wire
from tests.support.direct import Direct


async def call(direct, history, held_ms=0, headers=None, answer=None):
    """Its first token comes after 100 ms, and its end after 300. Returns its document."""
    body = json.dumps(wire.request("chat", history) | {"stream": True}).encode()
    headers = CIMultiDict({"X-Agent-Session": "s"} | (headers or {}))
    _, observation = await direct.observer.observe(api_at(wire.PATHS["chat"]), headers, body, None)
    if held_ms:
        direct.clock.now += held_ms
        observation.let_go()
    observation.reply_started(200, {})
    *early, last = wire.events("chat", answer or wire.Said(f"Answer {len(history)}."))
    for wait_ms, chunk in ((100, b"".join(early)), (200, last)):
        direct.clock.now += wait_ms
        observation.take(chunk)
        observation.read()
    observation.end()
    return document(observation.record)


async def converse(direct, holds_ms, gap_ms=1000, **options):
    history, calls = [], []
    for number, held_ms in enumerate(holds_ms):
        history.append(wire.User(f"Question {number}?"))
        calls.append(await call(direct, history, held_ms, **options))
        history.append(wire.Said(f"Answer {len(history)}."))
        direct.clock.now += gap_ms
    return calls


async def test_a_hold_is_in_no_latency_and_no_prediction():
    held, plain = await converse(Direct(), [5000] * 6), await converse(Direct(), [0] * 6)
    assert [
        (each["held_ms"], each["first_token_ms"], each["latency_ms"]) for each in (held[0], plain[0])
    ] == [
        (5000, 100, 300),
        (0, 100, 300),
    ]
    assert held[1]["started_ms"] - held[0]["started_ms"] == 6300
    assert held[-1]["hint"]["prediction"] == plain[-1]["hint"]["prediction"]
    assert held[-1]["hint"]["prediction"]["latency_ms"] == 300


async def test_a_gap_ends_at_the_arrival_and_is_a_persons_only_where_one_attends():
    for attended, persons_ms in ((True, 1000), (False, 0)):
        _, second = await converse(Direct(attended=attended), [5000, 5000])
        assert (second["gap_before_ms"], second["human_wait_before_ms"]) == (1000, persons_ms)


async def test_a_call_has_its_priority_without_a_hint():
    (attended,) = await converse(Direct(enabled=False), [0])
    (declared,) = await converse(Direct(enabled=False), [0], headers={"X-Agent-Attended": "false"})
    (configured,) = await converse(Direct(enabled=False, attended=False), [0])
    assert [(each["priority"], each["attended"]) for each in (attended, declared, configured)] == [
        (3, True),
        (1, False),
        (1, False),
    ]


async def test_listeners_hear_once_of_each_moment_though_one_fails():
    direct, heard = Direct(), []
    direct.tracker.first_token_listeners.append(lambda record: heard.append(record.outcome))
    direct.tracker.ending_listeners += [lambda _: 1 / 0, lambda record: heard.append(record.outcome)]
    await converse(direct, [0])
    assert heard == ["open", "complete"]
    assert direct.log.faults == {"call_listener": 1}
