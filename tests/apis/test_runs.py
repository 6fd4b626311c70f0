"""A run of like events reads the same whether it is joined or parsed one by one."""

import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agenthint_proxy.apis import runs
from agenthint_proxy.apis.errors import Unreadable
from tests.apis.reading import reader_of
from tests.support.strategies import TEXTS, mutated


def chat(delta, index=0, **choice):
    return {"id": "chatcmpl-1", "choices": [{"delta": delta, "index": index, **choice}]}


def call(**members):
    return {"tool_calls": [{"index": 0, **members}]}


def block(kind, name, text, index=0):
    return {"type": "content_block_delta", "index": index, "delta": {"type": kind, name: text}}


PLAIN = {
    "vLLM": lambda text: chat({"content": text}, logprobs=None, finish_reason=None),
    "SGLang": lambda text: chat({"role": None, "content": text, "reasoning_content": None}),
    "reasoning": lambda text: chat({"content": "", "reasoning_content": text}),
    "arguments": lambda text: chat(call(type="function", function={"arguments": text})),
    "a second choice": lambda text: chat({"content": text}, index=1),
}
NOT_PLAIN = {
    "two texts": lambda text: chat({"content": "so ", "reasoning": text}),
    "text beside arguments": lambda text: chat({"content": text, **call(function={"arguments": "1"})}),
    "whole calls": lambda text: chat(call(function={"name": "bash", "arguments": "{}"})),
    "calls named last": lambda text: chat(call(function={"arguments": "{}", "name": "bash"})),
    "a tool named like a label": lambda text: chat(call(function={"name": "function", "arguments": "{}"})),
    "parts": lambda text: chat({"content": [{"type": "text", "text": text}, "!"]}),
    "two choices": lambda text: {"choices": [{"delta": {"content": "a"}}, {"delta": {"content": text}}]},
}
BLOCKS = {
    "text": lambda text: block("text_delta", "text", text),
    "input": lambda text: block("input_json_delta", "partial_json", text, 1),
    "thinking": lambda text: block("thinking_delta", "thinking", text, 2),
}
AROUND = {
    "chat": ([chat(call(id="call_0", function={"name": "bash"}))], [chat({}, finish_reason="stop")]),
    "messages": (
        [{"type": "content_block_start", "index": 1, "content_block": {"type": "tool_use", "name": "bash"}}],
        [{"type": "message_delta", "delta": {"stop_reason": "end_turn"}}],
    ),
}
LAYOUTS = st.fixed_dictionaries(
    {"separators": st.sampled_from([None, (",", ":")]), "ensure_ascii": st.booleans()}
)


def stream(api, events, **layout):
    before, after = AROUND[api]
    return "".join(
        (f"event: {each['type']}\n" if api == "messages" else "") + f"data: {json.dumps(each, **layout)}\n\n"
        for each in [*before, *events, *after]
    ).encode()


def read(api, data, worth_joining):
    reader = reader_of(api)
    with mock.patch.object(runs, "WORTH_JOINING_BYTES", worth_joining):
        reader.take(data)
        try:
            return reader.reply()
        except Unreadable as cause:
            return str(cause)


@given(st.sampled_from(list(AROUND)), LAYOUTS, st.data())
def test_joining_changes_nothing_that_is_read(api, layout, data):
    kinds = st.sampled_from(list((BLOCKS if api == "messages" else PLAIN | NOT_PLAIN).values()))
    stretches = data.draw(st.lists(st.tuples(kinds, st.lists(TEXTS, min_size=4, max_size=9)), max_size=3))
    whole = stream(api, [event(text) for event, texts in stretches for text in texts], **layout)
    for each in (whole, data.draw(mutated(whole))):
        assert read(api, each, worth_joining=0) == read(api, each, worth_joining=1 << 30)


@pytest.mark.parametrize("name", [*PLAIN, *NOT_PLAIN, *BLOCKS])
def test_only_events_that_bring_nothing_but_text_are_joined(name):
    events = [(PLAIN | NOT_PLAIN | BLOCKS)[name](f'"é" {number}\n') for number in range(100)]
    joined = runs.with_run_joined(stream("messages" if name in BLOCKS else "chat", events))
    assert joined.count(b"\n\n") == (102 if name in NOT_PLAIN else 4)


def test_a_summary_is_not_joined_as_each_of_its_deltas_replaces_the_last():
    whole = stream("messages", [block("compaction_delta", "content", f"w{number}") for number in range(100)])
    assert runs.with_run_joined(whole) == whole


def test_keys_that_look_like_labels_are_passed_over_in_one_way_only():
    """With two ways for each, this would not end."""
    keys = '"function":1,"type":"function","x_delta":1,' * 18
    event = f'data: {{"delta":{{{keys}"id":"a"}}}}\n\n'.encode()
    assert runs.with_run_joined(event * 9) == event * 9


@pytest.mark.parametrize("stray", [b'a","b', b"a\\", b'a","role":"b', b"\\ud83d", b"\xc3"])
def test_a_fragment_that_is_no_string_of_its_own_is_not_joined(stray):
    whole = stream("chat", [PLAIN["vLLM"](f"w{number}") for number in range(100)]).replace(b"w20", stray)
    assert runs.with_run_joined(whole) == whole
