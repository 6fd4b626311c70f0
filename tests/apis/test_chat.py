"""Chat Completions as providers really send it."""

import json

import pytest

from agenthint_proxy.facts.reply import Usage
from tests.apis.reading import QUESTION, coming_back, prompt_of, reply_of


def chunk(delta=None, finish=None, index=0, **members):
    return {"choices": [{"index": index, "delta": delta or {}, "finish_reason": finish, **members}]}


def fragment(index=None, id=None, name=None, arguments=""):
    call = {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}
    return chunk({"tool_calls": [call]})


HELLO, STOP = chunk({"content": "Hello."}), chunk(finish="stop")


@pytest.mark.parametrize(
    ("reason", "outcome"),
    [
        ("abort", "failed"),
        ("insufficient_system_resource", "failed"),
        ("network_error", "failed"),
        ("cancelled", "failed"),
        ("timeout", "failed"),
        ("ERROR", "failed"),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", "failed"),
        ("length", "complete"),
        ("content_filter", "complete"),
        ("eos", "complete"),
    ],
)
def test_some_finish_reasons_are_failures(reason, outcome):
    whole = {"choices": [{"message": {"content": "Hel"}, "finish_reason": reason}]}
    assert reply_of("chat", whole).outcome == outcome
    assert reply_of("chat", [HELLO, chunk(finish=reason)]).outcome == outcome


def test_a_stream_that_groq_stops_early_has_failed():
    assert reply_of("chat", [HELLO, STOP | {"x_groq": {"error": "over_capacity"}}]).outcome == "failed"


COUNTS = {"prompt_tokens": 100, "completion_tokens": 7}
TIMINGS = {"cache_n": 60, "prompt_n": 40, "predicted_n": 7}


@pytest.mark.parametrize(
    ("last", "usage"),
    [
        (chunk(finish="stop", usage=COUNTS | {"cached_tokens": 60}), Usage(100, 7, 60)),
        (STOP | {"timings": TIMINGS}, Usage(100, 7, 60)),
        (STOP | {"timings": TIMINGS, "usage": COUNTS}, Usage(100, 7, 60)),
        (STOP | {"timings": {"prompt_n": 40, "predicted_n": 7}}, Usage(None, 7, None)),
        (STOP | {"x_groq": {"usage": COUNTS}}, Usage(100, 7, None)),
        (STOP | {"usage": COUNTS | {"cache_read_input_tokens": 60}}, Usage(100, 7, 60)),
        (STOP | {"usage": {"input_tokens": 100, "output_tokens": 7}}, Usage(100, 7, None)),
        (
            STOP
            | {
                "usage": COUNTS | {"prompt_tokens_details": {"audio_tokens": 0}, "prompt_cache_hit_tokens": 0}
            },
            Usage(100, 7, 0),
        ),
        (STOP | {"timings": "soon"}, Usage()),
    ],
)
def test_usage_is_found_wherever_it_is_reported(last, usage):
    assert reply_of("chat", [HELLO, last]).usage == usage


ONE = [("a", "ls", '{"x":{"y":1}}')]
TWO = [("a", "ls", "{}"), ("b", "ls", "{}")]
FRAGMENTS = {
    "late id": ([(0, None, "ls"), (0, "a", None, '{"x":{"y":1}}')], ONE),
    "late id, with the name again": ([(0, None, "ls"), (0, "a", "ls", '{"x":{"y":1}}')], ONE),
    "late name": ([(0, "a"), (0, None, "ls", '{"x":{"y":1}}')], ONE),
    "changing id": ([(0, "a", "ls"), (0, "b", None, '{"x":'), (0, "c", "", '{"y":1}}')], ONE),
    "changing id, with the name again": (
        [(0, "a", "ls"), (0, "b", "ls", '{"x":'), (0, "c", "ls", '{"y":1}'), (0, "d", "ls", "}")],
        ONE,
    ),
    "changing index": ([(0, "a", "ls"), (1, "a", None, '{"x":{"y":1}}')], ONE),
    "stray fragment": ([(0, "a", "ls", '{"x":{"y":1}}'), (1,)], ONE),
    "interleaved": ([(0, "a", "ls"), (1, "b", "ls"), (0, "c", None, "{}"), (1, "d", None, "{}")], TWO),
    "index always 0": ([(0, "a", "ls", "{}"), (0, "b", "ls"), (0, None, None, "{}")], TWO),
    "no index": ([(None, "a", "ls"), (None, None, None, "{}"), (None, "b", "ls", "{}")], TWO),
    "no index or id": ([(None, None, "ls", "{}")] * 2, [("", "ls", "{}")] * 2),
    "one id for two": ([(0, "a", "ls", "{}"), (1, "a", "ls", "{}")], [("a", "ls", "{}")] * 2),
}


@pytest.mark.parametrize(("fragments", "calls"), FRAGMENTS.values(), ids=FRAGMENTS)
def test_fragments_join_into_the_calls_that_were_meant(fragments, calls):
    reply = reply_of("chat", [*(fragment(*each) for each in fragments), chunk(finish="tool_calls")])
    assert [(call.call_id, call.name, call.arguments) for call in reply.tool_calls] == calls


@pytest.mark.parametrize("stream", [False, True])
def test_each_choice_reads_as_it_does_when_it_comes_back(stream):
    messages = [
        {
            "role": "assistant",
            "content": f"Plan {n}",
            "tool_calls": [
                {"index": 0, "id": "call_0", "function": {"name": "ls", "arguments": json.dumps({"n": n})}}
            ],
        }
        for n in range(3)
    ]
    sent = {"choices": [{"index": n, "message": message} for n, message in enumerate(messages)]}
    if stream:
        sent = [
            chunk({part: messages[n][part]}, index=n) for part in ("content", "tool_calls") for n in (2, 0, 1)
        ]
        sent += [chunk(finish="tool_calls", index=n) for n in range(3)]
    reply = reply_of("chat", sent)
    assert [reply.digests, *reply.other_choices] == [coming_back("chat", message) for message in messages]
    assert (reply.text, len(reply.tool_calls)) == ("Plan 0", 1)


def test_the_choices_that_are_followed_are_bounded():
    sent = [*(chunk({"content": "Hi"}, index=n) for n in range(-5, 500)), STOP]
    assert len(reply_of("chat", sent).other_choices) == 127


@pytest.mark.parametrize(
    ("api", "members", "limited"),
    [
        ("chat", {}, False),
        ("chat", {"tool_choice": "auto"}, False),
        ("chat", {"tool_choice": "required"}, False),
        ("chat", {"tool_choice": "none"}, True),
        ("chat", {"tool_choice": {"type": "function", "function": {"name": "ls"}}}, True),
        ("chat", {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "required"}}}, True),
        ("chat", {"function_call": {"name": "ls"}}, True),
        ("responses", {"tool_choice": {"type": "function", "name": "ls"}}, True),
        ("responses", {"tool_choice": {"type": "allowed_tools", "mode": "auto"}}, False),
        ("responses", {"tool_choice": {"type": "allowed_tools", "mode": "required"}}, True),
        ("messages", {"tool_choice": {"type": "any"}}, False),
        ("messages", {"tool_choice": {"type": "none"}}, True),
        ("messages", {"tool_choice": {"type": "tool", "name": "ls"}}, True),
    ],
)
def test_a_limit_on_the_choice_of_tools_is_read_in_every_api(api, members, limited):
    assert prompt_of(api, QUESTION, **members).limits_tool_choice is limited
