"""Where reading goes on, by clocks that the test moves."""

import threading
from types import SimpleNamespace

import pytest

from agenthint_proxy.apis import pacing


@pytest.mark.parametrize(("cpu_s", "stays"), [(0, True), (2 * pacing.ON_LOOP_S, False)])
async def test_reading_leaves_the_loop_for_its_own_work_and_not_for_a_wait_for_a_core(
    monkeypatch, cpu_s, stays
):
    now = SimpleNamespace(wall=0, cpu=0)
    clocks = SimpleNamespace(perf_counter=lambda: now.wall, thread_time=lambda: now.cpu, sleep=lambda _: None)
    monkeypatch.setattr(pacing, "time", clocks)

    def read():
        now.wall, now.cpu = now.wall + 1, now.cpu + cpu_s
        pacing.pace()
        return threading.current_thread()

    assert (await pacing.Worker().run(read, size=1) is threading.current_thread()) == stays
