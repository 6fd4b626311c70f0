import json
import os
import sys
from pathlib import Path

import pytest

from agenthint_proxy.cli import running
from tests.support.world import COMMAND, run_command

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the list cannot be moved")


@pytest.fixture(autouse=True)
def no_state_folder_is_named(clean_environment, monkeypatch):
    monkeypatch.delenv("AGENTHINT_STATE_DIR")


def entries():
    return list(Path(os.environ["XDG_STATE_HOME"]).glob("agenthint-proxy/running/*"))


async def test_status_event_and_report_find_a_proxy_on_any_port_and_state_folder(serve, tmp_path):
    world = await serve("--state-dir", "elsewhere", cwd=tmp_path)
    sent = await world.send()
    await world.get("/calls")  # has it written
    assert json.loads((await run_command("event", "session_end")).stdout)["session_id"] == sent.id
    assert json.loads((await run_command("status", "--json")).stdout)["states"]["finalize"] == 1
    assert json.loads((await run_command("report", "--json")).stdout)["calls"] == 1

    world.process.terminate()
    assert (await world.exit_code(), entries()) == (0, [])


async def test_a_run_is_found_from_another_shell(provider, tmp_path):
    status = ["env", "-u", "AGENTHINT_URL", *COMMAND, "status", "--json"]
    result = await run_command("run", "--upstream", provider.url, "--state-dir", tmp_path, "--", *status)
    assert json.loads(result.stdout)["upstream"] == f"{provider.url}/v1"


async def test_several_are_listed_and_none_is_guessed_until_the_others_are_dead(serve, tmp_path):
    one, two = [await serve("--state-dir", tmp_path / name) for name in ("one", "two")]
    await one.send()
    for command in (["status"], ["event", "session_end"], ["report"]):
        result = await run_command(*command)
        assert (result.returncode, one.url in result.stderr, two.url in result.stderr) == (1, True, True)
    quiet = await run_command("event", "session_end", "--quiet")
    assert (quiet.returncode, quiet.stderr, (await one.get())["states"]["finalize"]) == (0, "", 0)
    await one.get("/calls")
    for url in (one.url, f"{one.url}/v1"):
        report = await run_command("report", "--json", env={"AGENTHINT_URL": url})
        assert json.loads(report.stdout)["calls"] == 1

    two.process.kill()
    await two.exit_code()
    assert json.loads((await run_command("status", "--json")).stdout)["injected"] == 1
    assert len(entries()) == 1


async def test_among_several_the_configured_one_is_taken_and_the_others_are_named(serve, config_file):
    one, two = await serve(), await serve()
    await two.send()
    file = config_file({"port": int(two.url.rpartition(":")[2])})
    result = await run_command("status", "--json", env={"AGENTHINT_CONFIG": file})
    assert (json.loads(result.stdout)["injected"], one.url in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("target", "value"), [("os.getuid", os.getuid() + 1), ("agenthint_proxy.cli.running._network", "another")]
)
def test_an_entry_of_another_user_or_machine_is_neither_followed_nor_removed(
    monkeypatch, tmp_path, target, value
):
    with running.listed("serve", "http://127.0.0.1:1", tmp_path):
        for junk in ("", "[]", "{}", "\0"):
            (entries()[0].parent / f"{len(entries())}.json").write_text(junk)
        assert [entry.url for entry in running.proxies()] == ["http://127.0.0.1:1"]
        monkeypatch.setattr(target, lambda: value)
        assert (running.proxies(), len(entries())) == ([], 5)


async def test_a_proxy_that_cannot_be_listed_serves_all_the_same(serve, tmp_path):
    world = await serve("--state-dir", tmp_path, env={"XDG_STATE_HOME": os.devnull})
    assert (await world.send()).hint
