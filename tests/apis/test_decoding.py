"""Decoding in steps, and mending in slices, give what doing it all at once would."""

import gzip
import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agenthint_proxy.apis import api_at, decoding, repairs, stepwise
from agenthint_proxy.apis.codings import inflater_for
from agenthint_proxy.apis.errors import TooLarge, Unreadable
from agenthint_proxy.facts.recent import Recent
from tests.support import wire
from tests.support.strategies import ENTRIES, mutated

TEXTS = st.lists(
    st.sampled_from(["\\", '"', "NaN", "-Infinity", "\ud83d", "\ude00", "😀", "ud83d", "é", " "])
).map("".join)
VALUES = st.recursive(TEXTS | st.floats(), st.lists, max_leaves=8)


def mended(value):
    if isinstance(value, list):
        return list(map(mended, value))
    return (
        value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if isinstance(value, str)
        else value
    )


@settings(max_examples=400)
@given(VALUES, st.integers(1, 30), st.sampled_from([b"", b"\xef\xbb\xbf"]))
def test_mending_changes_only_the_flaws_wherever_the_slices_end(value, size, mark):
    document = mark + json.dumps(value).encode()
    with mock.patch.object(repairs, "SLICE_BYTES", size):
        result = repairs.repaired(document) or document
    assert json.loads(result.decode()) == mended(json.loads(document, parse_constant=lambda _: None))


@given(st.sampled_from(wire.APIS), st.lists(ENTRIES, min_size=1, max_size=5), st.data())
def test_decoding_in_steps_agrees_with_decoding_at_once(name, history, data):
    api, body = (
        api_at(wire.PATHS[name]),
        json.dumps(wire.request(name, history, "Be brief.", ["bash"])).encode(),
    )

    def read(body):
        try:
            envelope = api.open(body)
            return envelope, list(map(api.message, envelope.messages))
        except Unreadable:
            return None

    for each in (body, data.draw(mutated(body))):
        with (
            mock.patch.multiple(decoding, SLICE_BYTES=0, SPLIT_AT_ONCE_BYTES=0),
            mock.patch.object(stepwise, "SMALL_BYTES", 0),
        ):
            in_steps = read(each)
        assert in_steps == read(each)


@pytest.mark.parametrize("ensure_ascii", [False, True])
@pytest.mark.parametrize(("character", "width"), [("a", 1), ("я", 2), ("😀", 4)])
def test_a_text_counts_by_the_memory_that_it_takes_however_it_is_spelled(character, width, ensure_ascii):
    def read(text):
        message = json.dumps({"content": text}, ensure_ascii=ensure_ascii).encode()
        with mock.patch.object(stepwise, "MAX_BUILT_BYTES", 4_000_000):
            return api_at(wire.PATHS["chat"]).message(message).content

    fitting = ("word " * 4 + character) * (3_400_000 // 21 // width)
    assert read(fitting) == fitting
    with pytest.raises(TooLarge):
        read(fitting + "a" * (700_000 // width))


def test_a_repeated_key_hides_nothing_from_the_limits():
    message = b'{"content":[%b{}],"content":"Hello"}' % (b"{}," * 1_000_000)
    with mock.patch.object(stepwise, "MAX_BUILT_BYTES", 1000):
        assert api_at(wire.PATHS["chat"]).message(message).content == "Hello"


@pytest.mark.parametrize("coding", wire.CODINGS)
@pytest.mark.parametrize("size", [1 << 18, (1 << 22) + 5])
def test_inflating_comes_in_slices(coding, size):
    slices = list(inflater_for(coding, size).feed(wire.CODINGS[coding](b"x" * size)))
    assert (b"".join(slices) == b"x" * size, max(map(len, slices)) <= 1 << 19) == (True, True)
    with pytest.raises(TooLarge):
        inflater_for("gzip", size - 1).whole(gzip.compress(b"x" * size))


def test_what_is_remembered_is_bounded_by_its_size_and_use_keeps_it():
    recent = Recent(100, len)
    recent.put("used", "kept")
    for number in range(50):
        recent.put(number, "x" * 30)
        assert recent.get("used") == "kept"
    assert [number for number in range(42) if recent.get(number)] == []
