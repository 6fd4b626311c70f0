"""The command that `setup` gives to agents with command hooks, run by real shells."""

import asyncio
import json
import os
import re
import shutil
import subprocess

import psutil
import pytest

from tests.support.world import run_command, until

SHELLS = [shell for shell in ("sh", "bash", "zsh", "mksh") if shutil.which(shell)]
UPSTREAM = ("--upstream", "http://h")  # or it would ask the server at the URL
PAYLOAD = b'{"hook_event_name": "Stop", "session_id": "s"}'
ODD_TOKEN = """s3cret $(touch made) `touch made` "a' \\n %s; é END"""


async def hook_command(url, agent="qwen-code"):
    recipe = json.loads((await run_command("setup", agent, "--json", "--url", url, *UPSTREAM)).stdout)
    *_, settings = recipe["files"].values()
    return json.loads(settings)["hooks"]["Stop"][0]["hooks"][0]["command"]


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(
    ("job", "token"), [("CONTROL", None), ("EVENTS", ODD_TOKEN), ("CONTROL", "s3cret\n")]
)
@pytest.mark.parametrize("tenant", [None, "s3cret `team` $1"])
async def test_secrets_are_sent_as_text_and_are_in_no_processs_arguments(
    shell, job, token, tenant, provider, tmp_path
):
    arguments, secrets = [], {f"AGENTHINT_{job}_TOKEN": token, "AGENTHINT_TENANT": tenant}

    async def look_at_processes(request):
        arguments.extend(" ".join(each.cmdline()) for each in psutil.Process().children(recursive=True))
        request.transport.close()
        await asyncio.Event().wait()

    provider.answers.append(look_at_processes)
    done = await asyncio.to_thread(
        subprocess.run,
        [shell, "-c", await hook_command(provider.url)],
        env=os.environ | {name: value for name, value in secrets.items() if value},
        input=PAYLOAD,
        capture_output=True,
        cwd=tmp_path,
    )
    [received] = await until(lambda: provider.received)
    assert any(each.startswith("curl") for each in arguments)
    assert [each for each in arguments if "s3cret" in each] == []
    assert (received.target, received.body) == ("/agenthint/hooks/qwen-code", PAYLOAD)
    assert received.headers.get("Authorization") == (token and f"Bearer {token.strip()}")
    assert received.headers.get("X-Agent-Tenant") == tenant
    assert (done.returncode, done.stdout, done.stderr, list(tmp_path.iterdir())) == (0, b"", b"", [])


@pytest.mark.parametrize("path", ["/", "/v1", "/v1/", "/u/spare", "/u/spare/s/id/v1", "/agenthint"])
@pytest.mark.parametrize("proxys_token", ["s3cret", ""])
async def test_any_base_url_of_the_proxy_serves_as_its_address(start, monkeypatch, path, proxys_token):
    monkeypatch.setenv("AGENTHINT_CONTROL_TOKEN", proxys_token)
    world = await start(upstreams={"spare": {"url": "http://127.0.0.1:1"}})
    env = {"AGENTHINT_URL": world.url + path, "AGENTHINT_CONTROL_TOKEN": "s3cret"}
    command = await hook_command("http://127.0.0.1:1", "codex")
    payload = PAYLOAD.replace(b"Stop", b"SessionStart")
    await asyncio.to_thread(subprocess.run, ["sh", "-c", command], env=os.environ | env, input=payload)
    assert world.provider.received == []
    status = json.loads((await run_command("status", "--json", env=env)).stdout)
    assert [each["session_id"] for each in status["sessions"]] == ["s"]


async def test_no_variable_has_a_form_that_an_agent_fills_in_when_it_loads_its_settings():
    assert re.findall(r"\$\w+|\$\{\w+\}", await hook_command("http://127.0.0.1:8787")) == []


async def test_the_event_command_sends_the_tenant_too(provider):
    await run_command("event", "turn_end", "--url", provider.url, env={"AGENTHINT_TENANT": "équipe\n"})
    assert provider.received[0].headers["X-Agent-Tenant"] == "équipe"
