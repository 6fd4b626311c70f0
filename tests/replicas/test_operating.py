"""What a team that runs replicas does to them, and gets wrong."""

import asyncio
import json
import sys

import pytest
import trustme
from aiohttp import web

from benchmarks.processes import ROOT, free_port
from tests.replicas.conftest import Fleet
from tests.support.wire import calls
from tests.support.world import run_command, until

pytestmark = pytest.mark.usefixtures("patient")

HOUR_MS = 3_600_000


async def test_a_session_is_released_once(start_fleet, provider):
    fleet = await start_fleet(router="vllm-router")
    for number in range(9):
        await fleet.send(headers={"X-Agent-Session": f"s{number}"})
    provider.default = lambda _: 200
    await fleet.event("session_end", session_id="s0")
    await fleet.event("session_end", session_id="s0")
    fleet.wait(3 * HOUR_MS)
    await until(lambda: len(provider.received) >= 18)
    for replica in fleet.replicas:
        await replica.stop()
    assert sorted(each.target for each in provider.received[9:]) == [
        f"/finish_session?session_id=s{number}" for number in range(9)
    ]


async def test_a_session_that_goes_on_at_another_replica_is_not_released(start_fleet, provider):
    first, second = (await start_fleet(2, router="vllm-router")).replicas
    for name in ("slow", "revived", "last"):
        await first.send(headers={"X-Agent-Session": name})
    go_on = asyncio.Event()

    async def slowly(request):
        await go_on.wait()
        return web.Response()

    provider.answers.append(slowly)
    provider.default = lambda _: 200
    for name in ("slow", "revived", "last"):
        await first.event("session_end", session_id=name)
    await until(lambda: len(provider.received) == 4)
    await second.send(headers={"X-Agent-Session": "revived"})
    go_on.set()
    await until(lambda: provider.received[-1].target.endswith("=last"))
    assert [each.target.partition("=")[2] for each in provider.received[3:]] == ["slow", "", "last"]


async def test_a_run_ends_its_own_sessions_and_none_whose_timers_it_fired(start_fleet):
    gone, run = (await start_fleet(2, suspendAfterMs=80)).replicas
    await gone.send(headers={"X-Agent-Session": "theirs"})
    await run.send(headers={"X-Agent-Session": "own"})
    await gone.stop()
    run.clock.now += 1000

    async def both_are_suspended():
        return (await run.get())["states"].get("suspend") == 2

    await until(both_are_suspended)
    await run.proxy.end_sessions()
    await run.proxy.tracker.sessions.settle()
    assert [(await run.state(name))[0] for name in ("theirs", "own")] == ["suspend", "finalize"]


@pytest.mark.parametrize("skew_s", [3 * 3600, -3 * 3600])
async def test_a_replica_whose_clock_is_wrong_keeps_the_fleets_time(server, serve, tmp_path, skew_s):
    (folder := tmp_path / "skewed").mkdir()
    (folder / "sitecustomize.py").write_text(
        f"import time\nreal = time.time\ntime.time = lambda: real() + {skew_s}"
    )
    environments = ({}, {"PYTHONPATH": f"{folder}:{ROOT}"})
    replicas = await asyncio.gather(*[serve("--state-url", server.url, env=env) for env in environments])
    fleet = await Fleet(replicas).joined()
    for name, replica in zip("ab", replicas, strict=True):
        await replica.send(answer=calls(), headers={"X-Agent-Session": name})
    seen = [score for _, score in server.client.zrange("agenthint:1:recent", 0, -1, withscores=True)]
    assert [abs(each / 1000 - server.client.time()[0]) < 60 for each in seen] == [True, True]
    assert [(await fleet.state(name))[0] for name in "aabb"] == ["tool"] * 4


async def test_fleets_in_two_databases_of_one_server_learn_nothing_from_each_other(server, start):
    one, same, other = [await start(stateUrl=f"{server.url}/{number}") for number in (1, 1, 2)]
    await Fleet([one, same, other]).joined()
    await one.talk().work(4)

    async def predicts(replica):
        return "prediction" in (await replica.send(answer=500)).hint

    await until(lambda: predicts(same))
    assert not await predicts(other)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--requirepass", "other"), "password"),
        (("--cluster-enabled", "yes", "--cluster-port", free_port()), "Cluster"),
        (("--replicaof", "127.0.0.1", "0"), "read-only"),
    ],
)
async def test_a_server_that_cannot_be_used_is_named_and_fails_no_call(server, start, options, cause):
    server.kill()
    await server.start(*options)
    world = await start(stateUrl=server.url)

    async def error():
        return (await world.get())["store"]["error"]

    assert cause in await until(error)
    assert (await world.talk().work(1)).counters == (2, 0)


async def test_replicas_that_start_before_valkey_join_it_with_their_sessions(server, start):
    server.kill()
    fleet = Fleet([await start(stateUrl=server.url) for _ in range(2)])
    talk = fleet.replicas[0].talk()
    first = await talk.ask("Fix it", calls())
    await server.start()
    talk.world = (await fleet.joined()).replicas[1]
    assert ((second := await talk.call()).id, second.counters) == (first.id, (2, 0))


@pytest.mark.parametrize(("maxmemory", "warned"), [("100mb", True), ("2gb", False), ("0", False)])
async def test_a_valkey_too_small_for_the_limits_is_warned_of(server, serve, maxmemory, warned):
    server.client.config_set("maxmemory", maxmemory)
    world = await serve("--state-url", server.url)
    await Fleet([world]).joined()
    world.process.terminate()
    await world.exit_code()
    assert ("maxmemory" in world.output()) == warned


@pytest.mark.parametrize(
    "url",
    [
        "redis://:canary@127.0.0.1:1?timeout=5",
        "redis://127.0.0.1:1?password=canary",
        "redis://:canary@127.0.0.1:1?ssl_ca_certs=ca.pem",
        "rediss://:canary@127.0.0.1:1?ssl_cert_reqs=none",
        "redis://:can/ary@127.0.0.1:1",
        "http://:canary@127.0.0.1:1",
    ],
)
async def test_a_url_that_cannot_work_is_refused_without_its_password(url, config_file):
    done = await run_command("check", "--config", config_file({"stateUrl": url}))
    assert (done.returncode, "stateUrl" in done.stderr, "ary" in done.stdout + done.stderr) == (
        2,
        True,
        False,
    )


async def test_commands_work_with_a_password_and_never_show_it(server, serve, provider):
    server.client.config_set("requirepass", "canary")
    env = {"AGENTHINT_STATE_URL": server.url.replace("//", "//:canary@"), "AGENTHINT_LOG_LEVEL": "debug"}
    env |= {"AGENTHINT_UPSTREAM": f"{provider.url}/v1", "MODEL": "m", "OPENAI_API_KEY": "dummy"}
    await (fleet := Fleet([await serve(env=env)])).joined()
    ran = await run_command("run", "--", sys.executable, ROOT / "docker/example_agent.py", env=env)
    others = await asyncio.gather(
        run_command("status", "--json", "--url", fleet.url),
        run_command("status", "--url", fleet.url),
        run_command("check", env=env),
        run_command("report", env=env),
    )
    wrong = await run_command("report", "--state-url", server.url.replace("//", "//:canary-2@"))
    assert [each.returncode for each in (ran, *others)] == [0] * 5
    assert ("2 calls hinted in 1 session" in ran.stderr, "password" in wrong.stderr) == (True, True)
    assert [each["state"] for each in json.loads(others[0].stdout)["sessions"]] == ["finalize"]
    assert "canary" not in str([ran, wrong.stderr, *others, fleet.replicas[0].output()])


async def test_a_rollout_of_token_ids_crosses_replicas(fleet, provider):
    prompt, sent = list(range(1000, 1300)), []
    for step in range(4):
        said = list(range(5000 + 100 * step, 5040 + 100 * step))
        choice = {"index": 0, "text": "words", "token_ids": said, "finish_reason": "stop"}

        async def answer(request, choice=choice):
            return web.json_response({"choices": [choice]})

        provider.answers.append(answer)
        async with fleet.post({"model": "m", "prompt": prompt}, "/v1/completions") as response:
            await response.read()
        sent.append(provider.received[-1])
        prompt = [*prompt, *said, 7, 8, step]
    assert [(each.id, each.counters) for each in sent] == [(sent[0].id, (index, 0)) for index in (1, 2, 3, 4)]


async def test_a_client_certificate_and_a_user_with_only_the_documented_rights(server, start, tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(bundle := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        own := tmp_path / "own.pem"
    )
    server.kill()
    await server.start(
        *("--tls-port", port, "--tls-cert-file", own, "--tls-key-file", own, "--tls-ca-cert-file", bundle)
    )
    rights = "~agenthint:* &agenthint:* +@all -@dangerous +info"
    server.client.execute_command("ACL", "SETUSER", "proxy", "on", ">word", *rights.split())
    url = f"rediss://proxy:word@127.0.0.1:{port}?ssl_ca_certs={bundle}&ssl_certfile={own}&ssl_keyfile={own}"
    fleet = await Fleet([await start(stateUrl=url) for _ in range(2)]).joined()
    assert (await fleet.talk().work(3)).counters == (4, 0)

    async def all_are_logged():
        return sum([(await replica.get())["call_log"]["written"] for replica in fleet.replicas]) == 4

    await until(all_are_logged)
    assert server.client.acl_log() == []
