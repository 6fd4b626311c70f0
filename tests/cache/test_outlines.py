"""The edges of what an outline tells apart."""

import json
from itertools import takewhile

import pytest

from agenthint_proxy.apis import api_at
from agenthint_proxy.apis.prompts import PromptReader
from agenthint_proxy.cache.difference import differences
from agenthint_proxy.facts.outline import span_bounds
from tests.support import wire
from tests.support.wire import User

PROSE = "Read the code before you change it, and keep to its style. " * 20


def first_change(old, new):
    return next((each.explanation for each in differences(old, new)), None)


def outline(api, body, **layout):
    return PromptReader(api_at(wire.PATHS[api]), 1000).read(json.dumps(body, **layout).encode()).outline


def change(api, old, new):
    base = wire.request(api, [User("Hello")])
    return first_change(outline(api, base | old), outline(api, base | new))


def test_a_span_is_as_short_as_an_offset_must_be_exact():
    spans = list(takewhile(lambda span: span[0] < 10**8, span_bounds()))
    assert all(end - start <= max(256, start // 64) for start, end in spans)
    assert len(spans) < 1000


@pytest.mark.parametrize(
    ("old", "new", "volatile"),
    [
        ("cch=3fa9c;", "cch=b07e1;", True),
        ("Step 9 of 20.", "Step 10 of 20.", True),
        ("Since 2020-01-01. Mon Jan 05", "Since 2020-01-01. Tue Jan 06", True),
        ("At 12:00:03 the user likes tea.", "At 12:00:09 the user is in a hurry.", True),
        ("", "The time is 12:00:03.", True),
        ("As of 2026-01-05, be brief.", "As of 2026-01-05, be very brief.", False),
        ("Be kind and " + "very " * 60 + "brief as of 2026-01-05.", "Be brief as of 2026-01-05.", False),
        ("Be brief.", "Be brief. Use Python 3.", False),
    ],
)
def test_only_a_value_that_changes_is_volatile(old, new, volatile):
    found = change("messages", *[{"system": f"{PROSE}{text} {PROSE}"} for text in (old, new)])
    assert (found.where.offset, found.volatile) == (1000, volatile)


def test_the_offset_runs_on_from_the_instructions_into_the_opening_messages():
    bodies = [
        {
            "instructions": PROSE,
            "input": [{"role": "developer", "content": PROSE + end}, {"role": "user", "content": "Hi"}],
        }
        for end in "ab"
    ]
    assert change("responses", *bodies).where.offset == 2250


def test_tools_that_an_opening_message_offers_are_tools():
    bodies = [
        {"input": [{"type": "additional_tools", "role": "developer", "tools": [{"name": name}]}]}
        for name in "ab"
    ]
    found = change("responses", *bodies)
    assert (found.added, found.removed) == (("b",), ("a",))


@pytest.mark.parametrize(
    ("members", "parameter"),
    [
        ({"tool_choice": "auto", "parallel_tool_calls": True, "reasoning_effort": None}, None),
        ({"tool_choice": {"type": "auto"}, "chat_template_kwargs": {}}, None),
        ({"parallel_tool_calls": False}, "parallel_tool_calls"),
        ({"enable_thinking": False}, "enable_thinking"),
    ],
)
def test_a_default_that_is_spelled_out_is_no_change(members, parameter):
    found = change("chat", {}, members)
    assert (found and found.parameter) == parameter


@pytest.mark.parametrize(
    "tools", [[{"name": f"t{n}"} for n in range(3000)], {"a": 1}, [1, None, [], {"name": 2}]]
)
def test_tools_of_any_shape_and_number_are_compared(tools):
    assert change("chat", {"tools": tools}, {"tools": tools}) is None
    assert change("chat", {"tools": [{"name": "a"}]}, {"tools": tools}).cause == "tools_changed"


@pytest.mark.parametrize("size", [10, 100_000, 3_000_000])
def test_an_image_of_any_size_counts_and_its_marker_does_not(size):
    def body(last, **marker):
        image = {"type": "image", "source": {"type": "base64", "data": "A" * size + last}, **marker}
        return {"messages": [{"role": "user", "content": [image]}]}

    marked = outline("messages", body("A", cache_control={"ttl": "1h"}), indent=1, sort_keys=True)
    assert (first_change(marked, outline("messages", body("A"))), marked.lifetime_s) == (None, 3600)
    assert first_change(marked, outline("messages", body("B"))).where.index == 0


def test_the_shortest_lifetime_of_any_marker_counts():
    def lifetime(**members):
        return outline("messages", wire.request("messages", [User("Hello")]) | members).lifetime_s

    system = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    tools = [{"name": "bash", "cache_control": {"type": "ephemeral"}}]
    assert (lifetime(), lifetime(system=system), lifetime(system=system, tools=tools)) == (0, 3600, 300)
