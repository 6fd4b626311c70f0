"""A team's deployment, from its shipped files, with the real nginx, Valkey, vllm-router and Prometheus."""

import asyncio
import json
import re
import signal

import pytest
import yaml

from benchmarks.processes import is_isolated, peer
from benchmarks.team_stack import DOCKER, PROGRAMS, TOKENS, deployed
from benchmarks.team_traffic import Agent, ModelServer
from tests.support.world import run_command, until

pytestmark = [
    pytest.mark.skipif(not is_isolated(), reason="needs a network namespace that has only loopback"),
    pytest.mark.skipif(not all(map(peer, PROGRAMS)), reason=".ci/run installs these"),
]
PEOPLE, BATCH = ["search", "search", "ads"], ["training"] * 3


def dashboard_queries():
    panels = json.loads((DOCKER / "team/dashboard.json").read_text())["panels"]
    return [each["expr"].replace("$__rate_interval", "1m") for panel in panels for each in panel["targets"]]


def alert_queries():
    """Without their thresholds. The two on proxies that are down are seen to fire instead."""
    rules = yaml.safe_load((DOCKER / "alerts.yaml").read_text())["groups"][0]["rules"]
    return [
        re.sub(r"(>|==) [\d.]+\s*\Z", "", rule["expr"])
        for rule in rules
        if rule["alert"] not in ("AgenthintDown", "AgenthintReplicaDown")
    ]


async def test_it_ranks_people_first_counts_each_team_and_raises_the_alarm(stack, http):
    servers = [ModelServer(slots=2, prefill_s=0.01, decode_s=0.01) for _ in range(2)]
    deployment = await stack.enter_async_context(deployed(http, servers))

    async def query(expression):
        async with http.get(f"{deployment.prometheus}/api/v1/query", params={"query": expression}) as reply:
            found = (await reply.json())["data"]["result"] if reply.status != 503 else []
        return {
            tuple(each["metric"].values()): float(each["value"][1])
            for each in found
            if each["value"][1] != "NaN"
        }

    async def has(expression, expected):
        async def holds():
            await asyncio.sleep(0.2)
            return await query(expression) == expected

        await until(holds)

    async def firing(*names):
        alerts = 'count by (alertname) (ALERTS{alertstate="firing", alertname=~".*Down"}) ^ 0'
        await has(alerts, {(name,): 1 for name in names})

    await has("sum(up)", {(): 5})
    agents = [Agent(http, f"{deployment.url}/v1", team) for team in PEOPLE]
    agents += [Agent(http, f"{deployment.url}/u/batch/v1", team) for team in BATCH]
    agents[0].messages[0]["content"] *= 200  # past nginx's own limit of 1 MB
    await asyncio.gather(*[agent.turn() for agent in agents])

    ranks = {"training": set(), "search": set(), "ads": set()}
    for headers in (each for server in servers for each in server.headers):
        ranks[headers["X-Team"]].add(int(headers.get("x-vllm-priority", 0)))
    assert max(ranks["search"] | ranks["ads"]) < min(ranks["training"])
    sessions = [{each.get("x-session-id") for each in server.headers} - {None} for server in servers]
    assert all(sessions)
    assert not set.intersection(*sessions)
    assert all(any("X-Agent-Hint" in each for each in server.headers) for server in servers)

    async def silent_queries():
        """A rate needs traffic between scrapes, and lost tokens need a prompt that changes."""
        agents[1].messages[0]["content"] = (
            f"Step {len(agents[1].messages)}. " + agents[1].messages[0]["content"]
        )
        await asyncio.gather(agents[1].turn(), agents[-1].turn(), asyncio.sleep(1))
        return [each for each in dashboard_queries() + alert_queries() if not await query(each)]

    for _ in range(20):
        if not (silent := await silent_queries()):
            break
    assert silent == []
    await firing()

    served = servers[0].tokens + servers[1].tokens
    by_team = 'sum by (team, direction) (agenthint_tokens_total{job="agenthint-proxy", team!=""})'
    await has(by_team, {(direction, team): count for (team, direction), count in served.items()})

    async def the_report_adds_up():
        report = await run_command("report", "--by", "team", "--json", "--url", deployment.url, env=TOKENS)
        rows = json.loads(report.stdout)["by"]
        return served == {
            (row["value"], way): row[f"{way}_tokens"] for row in rows for way in ("input", "output")
        }

    await until(the_report_adds_up)

    working = asyncio.gather(*[agent.turn() for agent in agents])
    deployment.replicas[0].send_signal(signal.SIGTERM)
    await working
    await firing("AgenthintReplicaDown")
    for replica in deployment.replicas[1:]:
        replica.send_signal(signal.SIGTERM)
    await firing("AgenthintReplicaDown", "AgenthintDown")
