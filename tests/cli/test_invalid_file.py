"""An invalid file stops every command that reads it, before anything is started, sent or pruned."""

import json

import pytest

from tests.support.world import run_command

DAY_MS = 24 * 3_600_000


@pytest.fixture(params=[(b",\n}", "invalid JSON at line"), (b', "priorty": true}', "priorty: unknown key")])
def invalid(request, config_file, provider):
    """A file that would be right but for its end, and the message that it earns."""
    end, message = request.param
    written = {"upstream": f"{provider.url}/v1", "forgetAfterMs": 90 * DAY_MS}
    return config_file(json.dumps(written).encode()[:-1] + end), message


async def test_run_starts_no_command_for_the_variables_provider(invalid, provider):
    path, message = invalid
    done = await run_command(
        "run", "--config", path, "echo", "started", env={"OPENAI_BASE_URL": provider.url}
    )
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert f"{path}: {message}" in done.stderr


async def test_serve_leaves_old_sessions_alone(invalid, start, provider, tmp_path):
    path, message = invalid
    world = await start()
    await world.send()
    await world.stop()

    def stored():
        return {file.name: file.read_bytes() for file in (tmp_path / "state").iterdir()}

    before = stored()
    done = await run_command("serve", "--config", path, "--upstream", provider.url, "--port", 0)
    assert (done.returncode, message in done.stderr, stored()) == (2, True, before)


@pytest.mark.parametrize("command", [["status"], ["event", "turn_end"], ["setup", "pi"], ["import-pi", "x"]])
async def test_other_commands_do_not_guess_a_port_or_folder(config_file, command):
    done = await run_command(*command, env={"AGENTHINT_CONFIG": config_file({"prot": 1})})
    assert (done.returncode, done.stdout, "did you mean port?" in done.stderr) == (2, "", True)


async def test_a_bad_edit_fails_neither_a_hook_nor_a_containers_health_check(world, config_file):
    broken = {"AGENTHINT_CONFIG": config_file(b"{")}
    assert (await run_command("event", "turn_end", "--quiet", env=broken)).returncode == 0
    image = {"AGENTHINT_HOST": "0.0.0.0", "AGENTHINT_PORT": world.url.rpartition(":")[2]}
    assert (await run_command("status", "--alive", env=broken | image)).returncode == 0


async def test_run_reads_its_file_once_so_it_may_be_a_pipe(provider):
    done = await run_command(
        "run", "--config", "/dev/stdin", "true", env={"OPENAI_BASE_URL": provider.url}, stdin="{}"
    )
    assert (done.returncode, "empty" in done.stderr) == (0, False)
