"""The real vllm-router stops counting a session that the proxy has released."""

import pytest

from benchmarks.processes import is_isolated, peer
from benchmarks.release import live_sessions_per_backend

pytestmark = [
    pytest.mark.skipif(not is_isolated(), reason="needs a network namespace that has only loopback"),
    pytest.mark.skipif(not peer("vllm-router"), reason="vllm-router is not installed; run .ci/install-peers"),
]


async def test_with_release_live_sessions_are_spread_evenly_and_without_it_they_pile_up():
    every_other_one_ends = [True, False] * 12
    released, unreleased = [
        await live_sessions_per_backend(preset, 2, every_other_one_ends, short_at_once=0)
        for preset in ("vllm-router", "vllm")
    ]
    assert (released, unreleased) == ([6, 6], [12, 0])
