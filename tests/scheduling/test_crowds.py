"""What the policy gains, on a simulated server and clock. The times are simulated, so they repeat exactly."""

from dataclasses import replace

import pytest

from agenthint_proxy.demo.engine import Hardware
from tests.scheduling.simulation import Load, Simulation

SMALL = Hardware(cache_tokens=24_000)
CROWD = Load(SMALL, agents=40, calls=10, reported_tokens=24_000)


def both(load):
    return Simulation(load, scheduled=False).run(), Simulation(load).run()


@pytest.mark.parametrize(
    "load",
    [
        pytest.param(CROWD, id="the server gives its size"),
        pytest.param(replace(CROWD, counts_cached=False), id="and no cached counts"),
        pytest.param(replace(CROWD, reported_tokens=None, streams=False), id="the size must be learned"),
        pytest.param(replace(CROWD, reported_tokens=None, system_tokens=4000), id="a long common beginning"),
        pytest.param(replace(CROWD, slow_tools=0.1), id="some tools are slow"),
        pytest.param(replace(CROWD, calls_tools=False, agents_are_attended=True), id="nothing is declared"),
    ],
)
def test_a_crowd_finishes_much_sooner(load):
    direct, scheduled = both(load)
    assert scheduled.now < (0.8 if load.slow_tools else 0.65) * direct.now
    assert scheduled.mean_job < 0.6 * direct.mean_job
    assert scheduled.schedule.overdue == 0


@pytest.mark.parametrize(
    "load",
    [
        pytest.param(Load(Hardware(400_000), agents=32, calls=6, reported_tokens=400_000), id="ample"),
        pytest.param(Load(Hardware(400_000), agents=32, calls=6), id="ample, of unknown size"),
        pytest.param(replace(CROWD, calls=6, tool_ms=5000), id="tools outlast the cache"),
        pytest.param(replace(CROWD, calls=6, changes_prompt=True), id="prompts are never reused"),
        pytest.param(replace(CROWD, agents=24, calls=6, output_tokens=200), id="decoding takes the time"),
        pytest.param(replace(CROWD, agents=100, calls=1, sharing_a_task=1), id="single calls"),
    ],
)
def test_where_holding_cannot_help_it_does_no_harm(load):
    direct, scheduled = both(load)
    assert scheduled.now < 1.1 * direct.now


def test_a_server_with_one_slot_is_given_few_sessions_at_a_time_before_its_size_is_known():
    load = Load(Hardware(9000, slots=1), agents=6, sharing_a_task=1, tool_ms=30, output_tokens=6)
    direct, scheduled = both(load)
    assert scheduled.mean_job < 0.65 * direct.mean_job


@pytest.mark.parametrize("reported", [None, 10_000, 80_000])
def test_the_size_is_corrected_both_ways(reported):
    load = replace(CROWD, agents=64, reported_tokens=reported)
    tokens, source = Simulation(load).run().schedule.size.known
    assert (tokens, source) == (pytest.approx(24_000, rel=0.25), "learned")


def test_a_size_that_the_counts_bear_out_stays_the_servers():
    assert Simulation(CROWD).run().schedule.size.known == (24_000, "server")


@pytest.mark.parametrize(
    "load",
    [
        pytest.param(Load(Hardware(400_000), agents=16, changes_prompt=True), id="a changed prompt"),
        pytest.param(Load(Hardware(400_000, block_tokens=1024), agents=16), id="rounding to large blocks"),
        pytest.param(Load(SMALL, agents=32, calls=5, counts_cached=False), id="no counts"),
    ],
)
def test_only_evictions_teach_a_size(load):
    assert Simulation(load).run().schedule.size.known == (None, None)


@pytest.mark.parametrize("streams", [True, False])
def test_people_hardly_notice_batch_work(streams):
    load = Load(Hardware(48_000, slots=16), agents=56, people=4, streams=streams, reported_tokens=48_000)
    direct, scheduled = both(load)
    idle = Simulation(replace(load, agents=0), scheduled=False).run(at_least_ms=10_000)
    assert scheduled.people_p95 < min(5 * idle.people_p95, direct.people_p95 / 8)
    assert scheduled.now < 0.65 * direct.now
