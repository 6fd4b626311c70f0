import asyncio
import fcntl
import json
import os
import pty
import subprocess
import sys
import termios

import pytest

from tests.support.provider import Provider
from tests.support.terminal import read_until
from tests.support.world import COMMAND, run_command

AGENT = """
import openai, sys
messages = []
for question in sys.argv[1:]:
    messages.append({"role": "user", "content": question})
    client = openai.OpenAI(api_key="dummy")
    messages.append(client.chat.completions.create(model="m", messages=messages).choices[0].message)
print(messages[-1].content)
sys.exit(3)
"""
PATIENT = """
import os, signal, time
heard = []
signal.signal(signal.SIGINT, lambda *_: heard.append(1))
print("ready on a terminal:", os.isatty(0), flush=True)
while not heard:
    time.sleep(0.01)
time.sleep(0.3)
import urllib.request
health = urllib.request.urlopen(os.environ["AGENTHINT_URL"] + "/agenthint/healthz")
print("interrupts:", len(heard), "proxy:", health.status)
raise SystemExit(7)
"""
OPENAI, ANTHROPIC = "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"


async def test_two_sdk_agents_at_once_each_get_a_proxy_and_are_finalized(provider, stack, config_file):
    collector = await stack.enter_async_context(Provider().serving())
    collector.default = lambda _: 200
    config = config_file({"port": 1, "reporting": {"enabled": True, "endpoint": collector.url}})
    runs = await asyncio.gather(
        *(
            run_command(
                "run",
                "--config",
                config,
                "--",
                sys.executable,
                "-c",
                AGENT,
                name,
                "--more",
                env={OPENAI: f"{provider.url}/v1"},
            )
            for name in ("one", "two")
        )
    )
    summary = "agenthint-proxy: 2 calls hinted in 1 session, 0 skipped, 60% of input tokens cached\n"
    assert [(done.returncode, done.stdout, done.stderr) for done in runs] == [(3, "Hello.\n", summary)] * 2
    assert sorted(each.counters for each in provider.received) == [(1, 0), (1, 0), (2, 0), (2, 0)]
    reports = [json.loads(each.body) for each in collector.received]
    finalized = [
        each["session"]["session_id"] for each in reports if each["agent_status"]["state"] == "finalize"
    ]
    assert sorted(finalized) == sorted({each.id for each in provider.received})


async def test_an_anthropic_base_url_keeps_its_path(provider):
    call = "import anthropic; anthropic.Anthropic(api_key='k').messages.create("
    call += "model='m', max_tokens=99, messages=[{'role': 'user', 'content': 'Hi'}])"
    await run_command("run", "--", sys.executable, "-c", call, env={ANTHROPIC: f"{provider.url}/claude"})
    assert [(each.target, each.counters) for each in provider.received] == [("/claude/v1/messages", (1, 0))]


async def test_on_a_terminal_ctrl_c_reaches_the_command_once_and_the_proxy_outlives_it(stack):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*COMMAND, "run", "--upstream", "http://h", "--", sys.executable, "-c", PATIENT],
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    stack.callback(process.kill)
    assert await read_until(ours, "\n") == "ready on a terminal: True\r\n"
    os.write(ours, b"\x03")
    assert "interrupts: 1 proxy: 200" in await read_until(ours, "agenthint-proxy setup")
    assert await asyncio.to_thread(process.wait, 30) == 7


async def test_sigterm_is_passed_on(stack):
    argv = [*COMMAND, "run", "--upstream", "http://h", "--", "sh", "-c", "echo ready; exec sleep 60"]
    process = stack.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE))
    await asyncio.to_thread(process.stdout.readline)
    process.terminate()
    assert await asyncio.to_thread(process.wait, 30) == 128 + 15


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--upstream", "http://h", "--", "pi"], 2, "name a model"),
        (["--upstream", "http://h", "--", "no-such-program"], 127, "cannot run"),
    ],
)
async def test_a_run_that_cannot_start_says_why(arguments, code, message):
    done = await run_command("run", *arguments)
    assert (done.returncode, message in done.stderr, done.stderr.count("\n")) == (code, True, 1)


async def test_a_base_url_without_v1_stays_without_it(provider):
    await run_command("run", "--", sys.executable, "-c", AGENT, "Hello", env={OPENAI: provider.url})
    assert [each.target for each in provider.received] == ["/chat/completions"]
