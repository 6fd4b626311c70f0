"""Scanning, mending and inflating in slices give what doing it all at once would."""

import contextlib
import gzip
import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agenthint_proxy.apis import repairs, sizes
from agenthint_proxy.apis.codings import inflated, inflater_for
from agenthint_proxy.apis.errors import TooLarge
from agenthint_proxy.facts.recent import Recent
from tests.support import wire

TEXTS = st.lists(
    st.sampled_from(
        ["\\", '"', "NaN", "-Infinity", "\ud83d", "\ude00", "😀", "ud83d", "é", " ", ",", "[", "{"]
    )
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
    with mock.patch.object(repairs, "SCAN_BYTES", size):
        result = repairs.repaired(document) or document
    assert json.loads(result.decode()) == mended(json.loads(document, parse_constant=lambda _: None))


def commas_and_lists(value):
    if not isinstance(value, list):
        return 0, 0
    return tuple(map(sum, zip((max(0, len(value) - 1), 1), *map(commas_and_lists, value), strict=True)))


@settings(max_examples=300)
@given(VALUES, st.integers(1, 30))
def test_only_values_outside_strings_are_counted_wherever_the_slices_end(value, size):
    def fits(commas, lists):
        with mock.patch.multiple(sizes, SCAN_BYTES=size, MAX_VALUES=commas), contextlib.suppress(TooLarge):
            sizes.check_values(json.dumps(value).encode(), lists)
            return True
        return False

    commas, lists = commas_and_lists(value)
    assert (fits(commas, lists), fits(commas - 1, lists), fits(commas, lists - 1)) == (True, False, False)


@pytest.mark.parametrize("coding", wire.CODINGS)
@pytest.mark.parametrize("size", [1 << 18, (1 << 22) + 5])
def test_inflating_comes_in_slices(coding, size):
    slices = list(inflater_for(coding, size).feed(wire.CODINGS[coding](b"x" * size)))
    assert (b"".join(slices) == b"x" * size, max(map(len, slices)) <= 1 << 19) == (True, True)
    with pytest.raises(TooLarge):
        inflated(gzip.compress(b"x" * size), "gzip", size - 1)


def test_what_is_remembered_is_bounded_by_its_size_and_use_keeps_it():
    recent = Recent(100, len)
    recent.put("used", "kept")
    for number in range(50):
        recent.put(number, "x" * 30)
        assert recent.get("used") == "kept"
    assert [number for number in range(42) if recent.get(number)] == []
