"""The real vllm-router stops counting a session that the proxy has released."""

import pytest

from benchmarks.processes import is_isolated, peer
from benchmarks.release import begin, cluster, end

pytestmark = [
    pytest.mark.skipif(not is_isolated(), reason="needs a network namespace that has only loopback"),
    pytest.mark.skipif(not peer("vllm-router"), reason="vllm-router is not installed; run .ci/install-peers"),
]


@pytest.mark.parametrize(("preset", "taken"), [("vllm-router", 6), ("vllm", 3)])
async def test_a_backend_whose_sessions_have_ended_gets_the_new_ones_only_with_release(preset, taken):
    async with cluster(preset, ["a", "b"]) as (http, proxy):
        placed = {f"old-{number}": await begin(http, proxy, f"old-{number}") for number in range(12)}
        for session_id in (each for each, backend in placed.items() if backend == "a"):
            await end(http, proxy, session_id)
        assert [await begin(http, proxy, f"new-{number}") for number in range(6)].count("a") == taken
