"""Set up for a tenant, each real agent names it on its model calls as well as on its hooks."""

import pytest

TOKENS = {"AGENTHINT_EVENTS_TOKEN": "for events"}


@pytest.mark.parametrize(
    ("recipe", "argv"),
    [
        ("pi", ["pi", "-p", "Hello"]),
        ("claude", ["claude", "-p", "Hello"]),
        ("codex", ["codex", "exec", "--skip-git-repo-check", "Hello"]),
        ("qwen", ["qwen", "-p", "Hello"]),
        ("opencode", ["opencode", "run", "Hello"]),
    ],
)
async def test_calls_and_hooks_meet_in_one_session(
    install, serve, config_file, provider, monkeypatch, recipe, argv
):
    world = await serve("--config", config_file({"tenantHeader": "X-Team"}), env=TOKENS)
    monkeypatch.setenv("AGENTHINT_TENANT", "search")
    agent = await install(recipe, argv[0], world)
    agent.environment |= TOKENS | {"AGENTHINT_TENANT": "search"}
    await agent.run(*argv)

    calls = [each for each in provider.received if each.method == "POST"]
    assert {each.headers.get("X-Team") for each in calls} == {"search"}
    [session] = (await world.get())["sessions"]
    assert session["call_index"] == 1
    assert session["state"] == "finalize" or recipe not in ("pi", "claude")
