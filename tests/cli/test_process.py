"""Hang-ups and closed streams."""

import asyncio
import contextlib
import json
import os
import re
import signal
import subprocess

import psutil
import pytest

from benchmarks.processes import free_port
from tests.support import wire
from tests.support.provider import streaming
from tests.support.wire import Said, User
from tests.support.world import COMMAND, World, until

EVENTS = wire.events("chat", Said("Hello there."))


@pytest.fixture
def launch(stack):
    def launch_one(*arguments, closed=(), **popen):
        def prepare():
            signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
            for each in closed:
                os.close(each)

        process = subprocess.Popen([*COMMAND, *map(str, arguments)], preexec_fn=prepare, **popen)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    return launch_one


def exit_code(process):
    return asyncio.to_thread(process.wait, 30)


def listens(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return any(each.status == "LISTEN" for each in psutil.Process(process.pid).net_connections())


async def open_stream(world, gate):
    world.provider.answers.append(streaming(EVENTS[0], gate, *EVENTS[1:]))
    response = await world.post()
    await response.content.readexactly(len(EVENTS[0]))
    return response


async def test_serve_goes_on_through_hangups(serve):
    world, gate = await serve(), asyncio.Event()
    response = await open_stream(world, gate)
    for count in (1, 2):
        world.process.send_signal(signal.SIGHUP)
        await until(lambda count=count: world.output().count("reloaded") == count or world.process.poll())
    gate.set()
    assert await response.read() == b"".join(EVENTS[1:])
    assert (await world.send()).response.status == 200


async def test_run_passes_a_hangup_on_and_lets_open_calls_finish(launch, provider, http):
    script = "echo $AGENTHINT_URL; exec sleep 60"
    process = launch("run", "--upstream", provider.url, "sh", "-c", script, stdout=subprocess.PIPE, text=True)
    url, gate = (await asyncio.to_thread(process.stdout.readline)).strip(), asyncio.Event()
    response = await open_stream(World(url, provider, http), gate)
    process.send_signal(signal.SIGHUP)
    await until(lambda: not listens(process))
    process.send_signal(signal.SIGHUP)  # a closing terminal sends one, and its shell another
    gate.set()
    assert await response.read() == b"".join(EVENTS[1:])
    assert await exit_code(process) == 128 + signal.SIGHUP


@pytest.mark.parametrize("variable", ["AGENTHINT_READ_TOKEN", "AGENTHINT_CONTROL_TOKEN"])
async def test_the_demo_says_which_token_opens_the_page(launch, variable):
    environment = os.environ | {variable: "s3cret"}
    process = launch("demo", "--keep", "--agents", "0", stdout=subprocess.PIPE, text=True, env=environment)
    await asyncio.to_thread(lambda: next(line for line in process.stdout if "/ui" in line))
    assert f"give ${variable}" in await asyncio.to_thread(process.stdout.readline)


async def test_the_demo_ends_on_a_hangup_once_open_calls_have_finished(launch, http):
    process = launch("demo", "--keep", "--agents", "0", stdout=subprocess.PIPE, text=True)
    invitation = await asyncio.to_thread(lambda: next(line for line in process.stdout if "/ui" in line))
    world = World(re.search(r"http://[\d.:]+", invitation)[0], None, http)
    script = {"say": "A slow reply", "tokens": 30}
    call = asyncio.ensure_future(
        world.post(wire.request("chat", [User("Hi")], script=script), headers={"X-Agent-Session": "slow"})
    )

    async def has_begun():
        return "slow" in [session["session_id"] for session in (await world.get())["sessions"]]

    await until(has_begun)
    process.send_signal(signal.SIGHUP)
    assert json.loads(await (await call).read())["choices"][0]["message"]["content"] == "A slow reply"
    assert await exit_code(process) == 0


@pytest.mark.parametrize("closed", [[0], [1], [2], [0, 1, 2]], ids=str)
async def test_run_keeps_the_exit_code_with_closed_streams(launch, provider, closed):
    script = f"test -e /dev/fd/{closed[0]} || exit 7"
    assert await exit_code(launch("run", "--upstream", provider.url, "sh", "-c", script, closed=closed)) == 7


async def test_run_keeps_the_exit_code_when_no_one_reads_its_summary(launch, provider):
    process = launch("run", "--upstream", provider.url, "sh", "-c", "exit 7", stderr=subprocess.PIPE)
    process.stderr.close()
    assert await exit_code(process) == 7


async def test_serve_relays_and_stops_cleanly_with_closed_streams(launch, provider, http):
    process = launch("serve", "--upstream", provider.url, "--port", port := free_port(), closed=[0, 1, 2])
    await until(lambda: listens(process))
    assert (await World(f"http://127.0.0.1:{port}", provider, http).send()).counters == (1, 0)
    process.terminate()
    assert await exit_code(process) == 0


async def test_other_commands_show_no_traceback_with_closed_streams(launch):
    assert await exit_code(launch("demo", "--agents", "0", closed=[0, 1, 2])) == 0
    process = launch("decode", "-", closed=[0], stderr=subprocess.PIPE)
    assert (await exit_code(process), process.stderr.read().count(b"\n")) == (1, 1)
