"""Requests and replies that are costly to read: some merely large, some made to hurt."""

import gzip
import json

from agenthint_proxy.apis.sizes import MAX_TEXT_BYTES, QUICK_BYTES, QUICK_COMMAS
from tests.support import wire

MB = 1_000_000
TEXT = MAX_TEXT_BYTES - 10_000  # nearly the most that is read
EMOJI = "😀".encode()


def array(element, count):
    return b"[%b%b]" % ((element + b",") * (count - 1), element)


def text(unit, size):
    return b'"%b"' % (unit * (size // len(unit)))


def numbers(size):
    return b'"%b"' % b"".join(b"%d 1a 2:M" % number for number in range(size // 8))[:size]


def user(content):
    return b'{"role":"user","content":%b}' % content


def request(api, *messages, more=b""):
    return b'{"%b":[%b]%b}' % (b"input" if api == "responses" else b"messages", b",".join(messages), more)


def image_request(api, size, more=b""):
    image = b'{"type":"image","%b":{"data":%b}}' % (
        b"source" if api == "messages" else b"image_url",
        text(b"QUJD", size),
    )
    return request(api, user(b'[{"type":"text","text":"What is this? %b"},%b]' % (EMOJI, image)), more=more)


def hook_payload():
    return b'{"hook_event_name":"PostToolUse","session_id":"s","n":NaN,"tool_response":%b}' % text(
        b"some output\\n", 15 * MB
    )


def _tool_call(api, arguments):
    """`arguments` is JSON without quotes."""
    return {
        "chat": b'{"role":"assistant","tool_calls":[{"id":"a","function":{"name":"f","arguments":"%b"}}]}',
        "responses": b'{"type":"function_call","call_id":"a","name":"f","arguments":"%b"}',
        "messages": b'{"role":"assistant","content":[{"type":"tool_use","id":"a","name":"f","input":%b}]}',
    }[api] % arguments


def requests(api):
    def of(*messages, more=b""):
        return request(api, *messages, more=more)

    hello = user(b'"Hello"')
    return {
        "an image": lambda: image_request(api, 30 * MB),
        "a larger image and a lone surrogate": lambda: image_request(api, 62 * MB, b',"user":"\\ud83d"'),
        "a larger image and a NaN": lambda: image_request(api, 62 * MB, b',"temperature":NaN'),
        "300 images": lambda: of(
            user(array(b'{"text":"%b"},{"source":%b}' % (EMOJI, text(b"QUJD", 200_000)), 300))
        ),
        "one text": lambda: of(user(text(b"x", TEXT))),
        "one text with escapes": lambda: of(user(text(b"a line of some length <b>\\n", TEXT))),
        "one text of emoji": lambda: of(user(text(b"x" * 99 + EMOJI, TEXT))),
        "ten such": lambda: of(*[user(text(b"x" * 99 + EMOJI, TEXT // 10))] * 10),
        "escaped Chinese": lambda: of(user(text(b"\\u4e2d", TEXT))),
        "one text with dashes": lambda: of(user(text("a line of some length —\\n".encode(), TEXT))),
        "too much text": lambda: of(user(text(b"x", 24 * MB))),
        "text that looks like an image": lambda: of(user(b'"data:;base64,%b"' % (b"QUJD" * 15 * MB))),
        "tool arguments that look like one": lambda: of(
            hello, _tool_call(api, b'{"data":%b}' % text(b"QUJD", 60 * MB))
        ),
        "an image of escapes": lambda: of(user(b'[{"source":%b}]' % text(b"\\n", 60 * MB))),
        "only escapes": lambda: of(user(text(b"\\n", TEXT))),
        "lone surrogates": lambda: of(user(text(b"\\ud83d", TEXT))),
        "stray bytes": lambda: of(user(text(b"\xff", 4 * MB))),
        "reminders": lambda: of(user(text(b"a<system-reminder>", TEXT))),
        "a table in a text": lambda: of(user(text(b"12,3.5,ab\\n", TEXT))),
        "9,000 parts about memory": lambda: of(
            user(array(b'{"type":"text","text":%b}' % text(b"memory chat ", 2200), 9000))
        ),
        "80,000 short parts": lambda: of(*[user(array(b'"a"', 10_000))] * 8, *[hello] * 20),
        "16 messages of 1,000 paragraphs": lambda: of(*[user(array(text(b"Some words: ", 1200), 1000))] * 16),
        "a million parts": lambda: of(user(array(b"{}", MB))),
        "nearly too many parts": lambda: of(user(array(b"{}", 262_000))),
        "nearly too many short parts": lambda: of(user(array(b'"ab"', 1_048_000))),
        "the most parts on the event loop": lambda: of(user(array(b"{}", QUICK_COMMAS - 5))),
        "the most system text on the event loop": lambda: of(
            b'{"role":"system","content":%b}' % numbers(QUICK_BYTES - 100), hello
        ),
        "nested parts": lambda: of(
            user(array(b'{"type":"tool_result","content":%b}' % array(b"{}", 100), 800))
        ),
        "99,000 messages": lambda: of(*(user(b'"Message %d"' % number) for number in range(99_000))),
        "99,000 long messages": lambda: of(
            *(user(b'"%d%b"' % (number, b"x" * 170)) for number in range(99_000))
        ),
        "a million messages": lambda: of(b"0," * 1_048_000 + b"0"),
        "tool arguments": lambda: of(hello, _tool_call(api, array(b"[]", 2 * MB))),
        "1 MB of tool arguments": lambda: of(hello, *[_tool_call(api, array(b"[]", 330_000))] * 3),
        "many tools": lambda: of(hello, more=b',"tools":%b' % array(b"{}", 2 * MB)),
        "a deep tool": lambda: of(hello, more=b',"tools":[{"x":%b}]' % array(b"[[]]", 200_000)),
        "a system text of numbers": lambda: of(
            b'{"role":"system","content":%b}' % text(b"1a 2:M", TEXT), hello
        ),
        "99,000 system messages": lambda: of(
            *(b'{"role":"system","content":"%d%b"}' % (number, b"x" * 170) for number in range(99_000)), hello
        ),
        "a large parameter": lambda: of(hello, more=b',"thinking":%b' % array(b'{"b":1,"a":[]}', 65_000)),
        "many instructions": lambda: of(
            hello, more=b',"system":%b,"instructions":%b' % ((array(b"{}", 600_000),) * 2)
        ),
        "an untyped member": lambda: of(hello, more=b',"tool_choice":%b' % array(b"[[[[]]]]", 400_000)),
        "a smaller one": lambda: of(hello, more=b',"tool_choice":%b' % array(b"[[[[]]]]", 62_000)),
        "nested values and a NaN, in gzip": lambda: gzip.compress(
            of(hello, more=b',"x":%b,"y":NaN' % array(b"[" * 10 + b"]" * 10, MB))
        ),
        "fewer of them": lambda: gzip.compress(
            of(hello, more=b',"x":%b,"y":NaN' % array(b"[" * 10 + b"]" * 10, 99_000))
        ),
        "only NaN": lambda: of(hello, more=b',"x":%b' % array(b"NaN", 1_048_000)),
        "white space, in gzip": lambda: gzip.compress(of(hello, more=b" " * TEXT)),
    }


def replies(api):
    def whole(said=b'"Hello."', more=b""):
        body = json.dumps(wire.whole_reply(api, wire.Said("SAID"))).encode()
        return body.replace(b'"SAID"', said)[:-1] + more + b"}"

    def stream(middle):
        events = wire.events(api, wire.Said("word word "))
        at = next(at for at, event in enumerate(events) if b'"word "' in event)
        return b"".join([*events[: at + 1], middle(events[at]), *events[at + 1 :]])

    def with_logprobs():
        logprobs = array(b'{"token":"word","logprob":-Infinity,"bytes":[119,111,114,100]}', 120_000)
        return whole(b'"Hello.","logprobs":%b' % logprobs)

    def tool_fragments(_):
        calls = b",".join(b'{"index":%d,"id":"c%d"}' % (at, at) for at in range(1000))
        event = b'data: {"choices":[{"delta":{"tool_calls":[%b]}}]}\n\n'
        return event % calls + event % array(b'{"index":0}', 5000)[1:-1] * 50

    return {
        "one text": lambda: whole(text(b"a line of some length <b>\\n", TEXT)),
        "one text, in gzip": lambda: gzip.compress(whole(text(b"x", TEXT))),
        "one text of emoji": lambda: whole(text(b"x" * 99 + EMOJI, TEXT)),
        "log probabilities with -Infinity": with_logprobs,
        "an untyped member": lambda: whole(more=b',"error":%b' % array(b"[]", 2 * MB)),
        "a smaller one": lambda: whole(more=b',"error":%b' % array(b"[]", 262_000)),
        "a long stream": lambda: stream(lambda event: event * 100_000),
        "a long stream, in gzip": lambda: gzip.compress(stream(lambda event: event * 100_000)),
        "a stream of long texts": lambda: stream(
            lambda event: event.replace(b'"word "', text(b"x" * 999 + EMOJI, 50_000)) * 1200
        ),
        "one long event": lambda: stream(lambda event: event.replace(b'"word "', text(b"x", TEXT))),
        "an event of many lines": lambda: stream(lambda _: b"data:\n" * 5 * MB + b"\n"),
        "events that are not JSON": lambda: stream(lambda _: b"data:}\n\n" * 200_000),
        "events with NaN": lambda: stream(lambda _: b'data:{"":NaN}\n\n' * 100_000),
        "comments": lambda: stream(lambda _: b":\r\n\r\n" * 5 * MB),
        "fragments of 1,000 tool calls": lambda: stream(tool_fragments),
    }
