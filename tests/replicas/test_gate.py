import time

from agenthint_proxy.cli import running
from tests.support.billing import Agent, openai
from tests.support.world import run_command


async def test_the_gate_reads_the_log_of_the_replica_that_is_running(start_fleet, patient, tmp_path):
    fleet = await start_fleet(1)
    agent, fleet.clock.now = Agent(fleet), time.time() * 1000  # Valkey drops calls by its own clock
    for tokens in (5000, 6000):
        await agent.call(openai(tokens, 0))
    with running.listed("serve", fleet.url, tmp_path / "state", is_replica=True):
        done = await run_command("report", "--max-lost", "5")
    assert (done.returncode, done.stderr) == (1, "5,000 of 11,000 input tokens were lost, more than 5%.\n")
