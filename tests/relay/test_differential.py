"""Whatever the upstream sends, and however it is cut up, the client sees what it would have seen directly."""

import asyncio
import json
from dataclasses import dataclass, replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from yarl import URL

from tests.relay.in_memory import SEEDS, check_leg
from tests.support import raw_http, wire
from tests.support.strategies import cut_up, mutated

pytestmark = pytest.mark.both_loops

BODY = json.dumps(wire.request("chat", [wire.User("Hello")])).encode()
NAMES = st.sampled_from([b"X-One", b"x-one", b"SET-COOKIE", b"content-TYPE", b"Date", b"Server", b"Trailer"])
VALUES = st.lists(st.sampled_from([b"a", b"\xe9", "中".encode(), b"\x01", b" ", b"\t", b":"]), max_size=5)
FIELDS = st.lists(st.builds(lambda name, value: name + b": " + b"".join(value), NAMES, VALUES), max_size=4)
INTERIMS = st.lists(
    st.sampled_from([b"HTTP/1.1 100 Continue\r\n\r\n", b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"]),
    max_size=2,
)
CHUNKS = st.lists(
    st.binary(min_size=1, max_size=40)
    | st.sampled_from([b"0\r\n\r\n", raw_http.OK, b"x" * 20_000, *wire.events("chat", wire.Said("Hi"))]),
    max_size=5,
)


@dataclass
class Script:
    method: bytes
    pieces: list
    ending: str


def lines(*each):
    return b"".join(line + b"\r\n" for line in (*each, b""))


@st.composite
def scripts(draw):
    method = draw(st.sampled_from([b"POST", b"POST", b"GET", b"HEAD"]))
    status = draw(st.sampled_from([b"200 OK"] * 4 + [b"200 ", b"204 None", b"304 Same", b"429 Sp\xe4ter"]))
    framing = draw(st.sampled_from(["chunked", "chunked", "length", "close"]))
    flaw = draw(st.sampled_from([None, None, None, "stops short", "stops short", "bad chunk", "surplus"]))
    fields, chunks, version = draw(FIELDS), draw(CHUNKS), b"HTTP/1.1 "
    body = b"".join(chunks)
    if framing == "chunked":
        fields.append(draw(st.sampled_from([b"Transfer-Encoding: chunked", b"transfer-encoding:Chunked"])))
        size = draw(st.sampled_from([b"%x", b"%04X", b"%x;name=value"]))
        body = b"".join(size % len(chunk) + b"\r\n" + chunk + b"\r\n" for chunk in chunks)
        body += b"ZZ\r\nbad\r\n" if flaw == "bad chunk" else lines(b"0", *draw(FIELDS))
    else:
        version = draw(st.sampled_from([version, b"HTTP/1.0 "]))
        if framing == "length":
            fields.insert(0, b"Content-Length: %d" % (0 if status.startswith(b"204") else len(body)))
    has_body = method != b"HEAD" and not status.startswith((b"204", b"304"))
    sent = b"".join(draw(INTERIMS)) + lines(version + status, *fields) + (body if has_body else b"")

    if flaw == "stops short":
        sent = sent[: len(sent) - draw(st.integers(1, len(sent)))]
    pieces = draw(cut_up(sent))
    if flaw == "surplus":
        pieces[-1] += draw(st.sampled_from([raw_http.OK, b"HTTP/1.1 2", b"garbage"]))
    if flaw == "stops short" or (framing == "close" and has_body):
        return Script(method, pieces, draw(st.sampled_from(["close", "reset"])))
    return Script(method, pieces, "stay")


async def test_the_client_sees_what_it_would_have_seen_directly(start, listen):
    playing = []

    async def play(reader, writer):
        while await raw_http.read_request(reader):
            script = playing[-1]
            for piece in script.pieces:
                for _ in range(3):  # so that the piece before is a read of its own
                    await asyncio.sleep(0)
                writer.write(piece)
            if script.ending != "stay":
                return raw_http.reset(writer) if script.ending == "reset" else None
        return None

    port = await listen(play)
    world = await start(f"http://127.0.0.1:{port}/v1")

    async def compare(script, version):
        playing.append(script)
        body = BODY if script.method == b"POST" else b""
        first_line = b"%b /v1/chat/completions HTTP/%b" % (script.method, version)
        request = lines(first_line, b"Host: localhost", b"Content-Length: %d" % len(body)) + body
        return await raw_http.ask(port, request), await raw_http.ask(URL(world.url).port, request)

    @settings(max_examples=5 * settings().max_examples, suppress_health_check=[HealthCheck.nested_given])
    @given(scripts(), st.sampled_from([b"1.1", b"1.1", b"1.0"]))
    def check(script, version):
        direct, relayed = asyncio.run_coroutine_threadsafe(compare(script, version), loop).result(30)
        if direct.status is None:
            assert (relayed.status, relayed.is_whole) == (502, True)
        else:
            assert relayed == replace(
                direct, surplus=b"", trailers=direct.trailers if version == b"1.1" else []
            )

    loop = asyncio.get_running_loop()
    await asyncio.to_thread(check)


@given(st.sampled_from(SEEDS).flatmap(mutated))
def test_a_garbled_reply_reaches_the_client_as_valid_http_or_is_cut(data):
    asyncio.run(check_leg(data))
