"""The scheduling benchmark runs, and its figures mean what their headings say."""

from xml.etree import ElementTree

from benchmarks.scheduling import SCENARIOS, Result, figures, measure
from benchmarks.scheduling_agents import Job, Load
from benchmarks.scheduling_chart import draw


async def test_each_arm_does_the_same_work_and_is_drawn():
    scenario = SCENARIOS["simulated"]._replace(load=Load(agents=3, calls=3, tool_s=0.001))
    results = {arm: await measure(scenario, arm, seed=1) for arm in ("direct", "--schedule")}
    direct, scheduled = ([job.prompt_tokens for job in result.jobs] for result in results.values())
    assert direct == scheduled
    assert figures(results["--schedule"], results["direct"])["Size that it found"] == "32,000 (server)"

    chart = draw({"A & B": {arm: result.endings_s for arm, result in results.items()}})
    assert len(ElementTree.fromstring(chart).findall(".//{*}polyline")) == 2


def test_a_job_counts_from_its_own_start_and_the_whole_from_the_first():
    direct = Result([Job(100, 120, 1000, 0), Job(102, 122, 1000, 0)], [], None)
    row = figures(Result([Job(50, 61, 1000, 900), Job(52, 57, 3000, 2100)], [], None), direct)
    assert list(row.values()) == [11, 0.5, 8, 0.4, "75%", ""]
