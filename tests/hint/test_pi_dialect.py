"""The six-block header. V-numbers are pi-agenthint's vectors."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agenthint_proxy.hint import encoding, pi, strict
from tests.support import wire
from tests.support.provider import decode
from tests.support.wire import User

V19 = (
    '{"session":{"session_id":"s-1","agent_type":"pi-agent","call_index":1,"epoch":0},'
    '"agent_status":{"state":"running","state_since_ms":1730000000000},'
    '"priority":{"level":3,"reason":"user_waiting"},'
    '"cache_control":[{"type":"ephemeral","ttl_s":600,"range":{"end":2,"unit":"message"}}]}'
)


def v20(agent_type="pi-agent"):
    hint = json.loads(V19)
    hint["session"]["agent_type"], hint["agent_status"]["state_since_ms"] = agent_type, 1000
    retention = hint.pop("cache_control")
    return hint | {
        "strict_priority": {"level": 3, "reason": "x"},
        "cache_control": retention,
        "prediction": {"latency_ms": 1200},
    }


async def test_the_first_header_byte_for_byte_v19(world):
    sent = await world.talk(headers={"X-Agent-Session": "s-1", "User-Agent": "pi/1.11.0"}).ask("Hello")
    value = sent.headers["X-Agent-Hint"]
    assert value == base64.urlsafe_b64encode(V19.encode()).decode().rstrip("=")
    assert (len(value), value[-6:]) == (374, "fX1dfQ")


@pytest.mark.parametrize("api", ["messages", "responses"])
async def test_a_range_never_reaches_past_the_list_of_messages(world, api):
    sent = [await world.talk(api=api, system=system).ask("Hello") for system in ("Be brief.", None)]
    assert [each.hint["cache_control"] for each in sent] == [
        [{"type": "ephemeral", "ttl_s": 600}],
        [{"type": "ephemeral", "ttl_s": 600, "range": {"end": 1, "unit": "message"}}],
    ]


@pytest.mark.parametrize(
    ("given_id", "sent_id"),
    [
        ("a" * 128, "a" * 128),
        ("a" * 129, "sid:63bb82376a942f3d"),
        ("s" * 200, "sid:fdf7aa6ded41ec60"),
        ("é" * 129, "sid:d62f9b0db08df70a"),
        ("😀" * 64, "😀" * 64),
        ("😀" * 65, "sid:9bcc84eb46fbbc10"),
    ],
    ids=range(6),
)
async def test_long_ids_v16_to_v18(world, given_id, sent_id):
    assert (await world.send(headers={"X-Agent-Session": given_id})).id == sent_id
    assert (
        await world.send(headers={"X-Agent-Session": "kid", "X-Agent-Parent-Session": given_id})
    ).parent == sent_id


def test_shedding_v20_v21():
    values = [encoding.encode(v20(), pi.SHEDDING, budget) for budget in (4096, 462, 418, 355, 298, 222, 107)]
    assert [value and len(value) for value in values] == [463, 419, 356, 299, 223, 108, None]


@pytest.mark.parametrize(
    ("letters", "group"),
    [
        (2734, "prediction"),
        (2767, "priority"),
        (2814, "strict_priority"),
        (2857, "agent_status"),
        (2914, "cache_control"),
        (3000, "session"),
    ],
)
def test_the_size_at_which_each_group_goes_v22(letters, group):
    kept, lost = (decode(encoding.encode(v20("a" * n), pi.SHEDDING)) or {} for n in (letters - 1, letters))
    assert set(kept) - set(lost) == {group}


async def test_a_session_block_that_cannot_fit_means_no_header(start):
    world = await start(agentType="a" * 3000)
    assert ((await world.send()).hint, (await world.get())["last_skip"]) == (None, "over_size")


@given(st.dictionaries(st.text(), st.text() | st.integers(0, 2**53), max_size=5))
def test_a_value_is_unpadded_base64url_that_decodes_to_itself(document):
    value = encoding.encode(document, budget=10**6)
    assert encoding.decode(value) == decode(value) == document
    assert not set(value) & set("+/=")


@pytest.mark.parametrize("name", ["X-Agent-Hint", "x-agent-hint", "X-AGENT-HINT"])
async def test_a_hint_that_is_already_there_is_kept(world, name):
    sent = await world.send(headers={name: "theirs"})
    status = await world.get()
    assert sent.headers.getall("X-Agent-Hint") == ["theirs"]
    assert (status["injected"], status["skipped"], status["last_skip"], status["sessions"]) == (
        0,
        1,
        "header_present",
        [],
    )
    await world.send()
    assert (await world.get())["last_skip"] is None


@pytest.mark.parametrize(
    ("config", "missing"),
    [
        ({"priority": False}, "priority"),
        ({"cacheControl": False}, "cache_control"),
        ({"cacheTtlS": 0}, "cache_control"),
        ({"prediction": False}, "prediction"),
        ({"strictPriority": False}, "strict_priority"),
        ({}, None),
    ],
)
async def test_each_group_has_its_switch(start, monkeypatch, config, missing):
    monkeypatch.setenv("AGENTHINT_STRICT_PRIORITY", "3")
    groups = ["session", "agent_status", "priority", "strict_priority", "cache_control", "prediction"]
    assert list((await (await start(**config)).talk().work(4)).hint) == [
        name for name in groups if name != missing
    ]


async def test_a_fixed_ttl_is_not_clamped_and_the_agent_type_can_be_set(start):
    hint = (await (await start(cacheTtlS=7, agentType=" mine ")).send(headers={"User-Agent": "pi/1"})).hint
    assert (hint["cache_control"][0]["ttl_s"], hint["session"]["agent_type"]) == (7, " mine ")


async def test_switched_off_it_adds_nothing_and_counts_no_skip(start):
    world = await start(enabled=False, router="vllm")
    sent, status = await world.send(), await world.get()
    assert (sent.hint, "x-session-id" in sent.headers, status["enabled"], status["skipped"]) == (
        None,
        False,
        False,
        0,
    )


@pytest.mark.parametrize(
    ("binding", "expected"),
    [
        ("3:critical_path", (3, "critical_path")),
        (" 0 ", (0, "")),
        ("9:", (9, "")),  # V11, V12
        ("2:user:waiting", (2, "user:waiting")),
        (" 4 : a b ", (4, "a b")),  # V13
        (":x", "not a number"),
        ("3.0:x", "not a whole"),
        ("0x3", "not a number"),
        ("1e0", "not a number"),  # V14
        ("10:x", "out of range"),
        ("-1", "out of range"),
        ("1.5", "not a whole"),
        ("Infinity", "not a whole"),
        ("high", "not a number"),
        ("1_0", "not a number"),
        ("٣", "not a number"),
        (" ", "no trusted control plane"),
    ],
)
def test_strict_priority_bindings_v11_to_v15(binding, expected):
    granted, status = strict.read_binding(binding)
    assert (granted.level, granted.reason) == expected if granted else expected in status


@pytest.mark.parametrize(
    ("variable", "config"),
    [
        ("AGENTHINT_STRICT_PRIORITY", {}),
        ("PI_AGENTHINT_STRICT_PRIORITY", {}),
        ("MINE", {"strictPriorityEnv": "MINE"}),
    ],
)
async def test_strict_priority_and_its_token_come_from_the_environment(start, monkeypatch, variable, config):
    monkeypatch.setenv(variable, "7:batch")
    monkeypatch.setenv("PI_MOTOR_TOKEN" if variable.startswith("PI_") else "MOTOR_TOKEN", "secret")
    world = await start(strictPriorityTokenEnv="MOTOR_TOKEN", **config)
    sent = await world.send()
    assert (sent.hint["strict_priority"], sent.level) == ({"level": 7, "reason": "batch"}, 3)
    assert sent.headers["X-Strict-Priority-Token"] == "secret"
    status = await world.get()
    assert (status["strict_priority"], "secret" in str(status)) == ("environment binding", False)


async def test_a_client_cannot_grant_itself_strict_priority(start, monkeypatch):
    monkeypatch.setenv("MOTOR_TOKEN", "secret")
    world = await start(strictPriorityTokenEnv="MOTOR_TOKEN")
    sent = await world.send(
        wire.request("chat", [User("Hi")], strict_priority=9), headers={"X-Strict-Priority": "9"}
    )
    assert ("strict_priority" in sent.hint, "X-Strict-Priority-Token" in sent.headers) == (False, False)
    await world.event("turn_start", expect=400, strict_priority=9)
