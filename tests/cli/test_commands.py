import asyncio
import json
import os
import pty
import re
import signal
import socket
import subprocess
import tomllib

import pytest
from click.testing import CliRunner

import agenthint_proxy
from agenthint_proxy.cli import COMMANDS, setup
from benchmarks.processes import free_port
from tests.support.terminal import read_until
from tests.support.wire import Said, Tool
from tests.support.world import COMMAND, run_command


@pytest.mark.parametrize("command", [(), *((name,) for name in COMMANDS)])
async def test_help_has_examples(command):
    done = await run_command(*command, "--help")
    assert (done.returncode, "Example" in done.stdout) == (0, True)


async def test_version():
    assert (await run_command("--version")).stdout == f"agenthint-proxy {agenthint_proxy.__version__}\n"


async def test_the_demo_prints_decoded_hints_and_a_comparison_and_ignores_the_users_settings(tmp_path):
    settings = {"AGENTHINT_CONFIG": "missing", "HTTP_PROXY": "http://127.0.0.1:1"}
    done = await run_command("demo", "--agents", "2", env=settings)
    assert len(re.findall(r"(?:[\d.]+ m?s +){2}[\d.]+ x", done.stdout)) == 3
    rows = [
        line.split() for line in done.stdout.splitlines() if "user_waiting  " in line or "background" in line
    ]
    assert (done.returncode, done.stderr, len(rows)) == (0, "", 5)
    assert "the system prompt changes near character 1,000, at what looks like a clock" in done.stdout
    hint = json.loads(done.stdout[done.stdout.index("{") : done.stdout.rindex("}") + 1])
    assert (hint["session"]["call_index"], hint["session"]["epoch"], (tmp_path / "state").exists()) == (
        5,
        1,
        False,
    )


async def test_start_up_says_where_it_listens_and_forwards_in_json(serve, provider):
    world = await serve()
    said = [json.loads(line)["event"] for line in world.output().splitlines()]
    assert said == [
        f"listening on {world.url}",
        f"forwarding {world.url}/v1 to {provider.url}/v1",
        f"export OPENAI_BASE_URL={world.url}/v1",
    ]


async def test_on_a_terminal_the_log_is_for_people(stack):
    ours, theirs = pty.openpty()
    process = stack.enter_context(
        subprocess.Popen([*COMMAND, "serve", "--port", "0", "--upstream", "http://h"], stderr=theirs)
    )
    stack.callback(process.kill)
    assert '{"' not in await read_until(ours, "export OPENAI_BASE_URL")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no upstream"),
        (["--upstream", "localhost:8000"], "upstream: must be an absolute http"),
        (["--upstream", "http://me:secret@h:99999"], "upstream: must be an absolute http"),
        (["--upstream", "http://a..b/v1"], "upstream: must be an absolute http"),
        (["--upstream", "http://h", "--port", "{taken}"], "already in use"),
        (["--upstream", "http://h", "--port", "70000"], "port: must be less"),
        (["--upstream", "http://h", "--host", "192.0.2.7"], "cannot listen on 192.0.2.7"),
        (["--upstream", "http://h", "--router", "nginx"], "router: must be one of"),
        (["--upstream", "http://localhost:{free}/v1", "--port", "{free}"], "leads back to this proxy"),
        (
            ["--upstream", "http://127.0.0.2:{free}", "--port", "{free}", "--host", "0.0.0.0"],
            "leads back to this proxy",
        ),
        (["--upstream", "http://me:secret@h", "--upstream", "http://i"], "--upstream is given twice"),
        (["--upstream", "http://h", "--config", "a.json", "--config", "b.json"], "--config is given 2 times"),
        (["--upstream", "http://h", "--config", ""], "the file's name is empty"),
        (["--config", "missing.json"], "missing.json: cannot be read"),
    ],
)
async def test_a_bad_start_gets_one_clear_line(arguments, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ports = {"taken": taken.getsockname()[1], "free": free_port()}
        done = await run_command("serve", *(word.format(**ports) for word in arguments))
    assert (done.returncode, done.stderr.count("\n"), "secret" in done.stderr) == (2, 1, False)
    assert message in done.stderr


async def test_status_shows_sessions_and_keeps_their_names_inert(world):
    await world.send(
        answer=Said(tools=(Tool("[red]\x1b]0;x\x07"),)), path="/s/%1B%5B2J%5Bbold%5D/v1/chat/completions"
    )
    for extra in ([], ["--session", "\x1b[2J[bold]"]):
        shown = (await run_command("status", "--url", f"{world.url}/v1", *extra)).stdout
        assert ("\\x1b[2J[bold]" in shown, "unknown" in shown, "\x1b" in shown) == (True, True, False)
    done = await run_command("status", "--json", env={"AGENTHINT_PORT": world.url.rpartition(":")[2]})
    assert json.loads(done.stdout)["injected"] == 1


@pytest.mark.parametrize(("own", "shown"), [(True, "0 injected"), (False, "off")])
async def test_status_says_that_hints_are_off_only_if_no_upstream_has_them(start, provider, own, shown):
    world = await start(enabled=False, upstreams={"a": {"url": provider.url, "enabled": own}})
    assert re.search(f"hints +{shown}", (await run_command("status", "--url", world.url)).stdout)


async def test_status_watch_follows_until_ctrl_c(world, stack):
    ours, theirs = pty.openpty()
    argv = [*COMMAND, "status", "--watch", "--url", world.url]
    # Tests that a script runs in the background inherit an ignored SIGINT, and would pass that on.
    stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    process = stack.enter_context(subprocess.Popen(argv, stdout=theirs, env=os.environ | {"TERM": "xterm"}))
    stack.callback(process.kill)
    await read_until(ours, "0 injected")
    await world.send()
    await read_until(ours, "1 injected")
    process.send_signal(signal.SIGINT)
    assert await asyncio.to_thread(process.wait, 30) == 0


async def test_event_tells_the_proxy_and_reports_a_refusal(world):
    sent = await world.send(answer=Said(tools=(Tool(id="a"),)))
    done = await run_command(
        "event", "tool_end", "--call-id", "a", "--duration-ms", 5, env={"AGENTHINT_URL": world.url}
    )
    assert json.loads(done.stdout) == {"session_id": sent.id, "state": "running"}
    refused = await run_command("event", "lunch", "--url", world.url)
    assert (refused.returncode, "tool_start" in refused.stderr) == (1, True)


async def test_with_the_proxy_down_commands_say_so_and_a_quiet_event_succeeds():
    port = free_port()
    for command in (["status"], ["status", "--check"], ["event", "turn_end"]):
        done = await run_command(*command, "--port", port)
        assert (done.returncode, done.stderr.count("\n"), "no agenthint-proxy answers" in done.stderr) == (
            1,
            1,
            True,
        )
    quiet = await run_command("event", "turn_end", "--quiet", "--port", port)
    assert (quiet.returncode, quiet.stdout, quiet.stderr) == (0, "", "")


async def test_decode_takes_a_value_a_header_line_or_standard_input(world):
    sent = await world.send()
    value = sent.headers["X-Agent-Hint"]
    for argument, stdin in ((value, None), (f"X-Agent-Hint: {value}==", None), ("-", f'"{value}"\r\n')):
        assert json.loads((await run_command("decode", argument, stdin=stdin)).stdout) == sent.hint
    for junk in ("?", value[:-9], "W10"):
        done = await run_command("decode", junk)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)


def printed_by_setup(*arguments, **variables):
    return CliRunner(env=variables).invoke(setup.command, list(map(str, arguments))).stdout


@pytest.mark.parametrize("agent", [*setup.NAMES, "claude-code", "qwen-code"])
def test_setup_prints_valid_configuration_and_edits_nothing(agent, tmp_path):
    text = printed_by_setup(agent, "--port", 9999, "--model", 'a"b', HOME=str(tmp_path))
    recipe = json.loads(printed_by_setup(agent, "--port", 9999, "--model", 'a"b', "--json"))
    for path, content in recipe["files"].items():
        assert (tomllib.loads if path.endswith(".toml") else json.loads)(content)
        assert content in text
    assert ("http://127.0.0.1:9999" in text, list(tmp_path.iterdir())) == (True, [])


def test_a_host_may_be_called_agenthint():
    assert "=http://agenthint/v1" in printed_by_setup(
        "openai", "--url", "http://agenthint", "--upstream", "http://h"
    )


@pytest.mark.parametrize("listening", [False, True], ids=["down", "hung"])
def test_a_hook_is_silent_and_succeeds_without_a_proxy(listening):
    with socket.create_server(("127.0.0.1", 0)) as hung:
        port = hung.getsockname()[1] if listening else free_port()
        recipe = json.loads(printed_by_setup("codex", "--json", "--port", port, "--upstream", "http://h"))
        hook = json.loads(recipe["files"]["~/.codex/hooks.json"])["hooks"]["Stop"][0]["hooks"][0]
        done = subprocess.run(hook["command"], shell=True, input=b"{}", capture_output=True, timeout=30)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
