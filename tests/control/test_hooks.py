import pytest

from tests.support.wire import Said, Tool, calls
from tests.support.world import JSON

ASKS = Said(tools=(Tool("Bash", id="toolu_1"),))


async def hook(world, agent, name, **members):
    async with world.post(
        {"hook_event_name": name, "session_id": "s", **members}, f"/agenthint/hooks/{agent}", JSON
    ) as response:
        assert (response.status, await response.json()) == (200, {})
    return [(each["state"], each["reason"]) for each in (await world.get())["sessions"]][:1]


@pytest.mark.parametrize(
    ("agent", "headers", "tool"),
    [
        ("claude-code", {"X-Claude-Code-Session-Id": "s"}, {"tool_use_id": "toolu_1"}),
        ("codex", {"thread-id": "s"}, {"tool_use_id": "toolu_1"}),
        ("qwen-code", {}, {"tool_use_id": "its-own", "tool_call_id": "toolu_1"}),
    ],
)
async def test_native_hooks_report_an_approval_and_the_end(world, agent, headers, tool):
    await hook(world, agent, "SessionStart", source="startup")
    await hook(world, agent, "UserPromptSubmit", prompt="Fix it")
    talk = world.talk(headers=headers)
    await talk.ask("Fix it", ASKS)
    assert await hook(world, agent, "PreToolUse", tool_name="Bash", **tool) == [("tool", "await_tool")]
    assert await hook(world, agent, "PermissionRequest", tool_name="Bash") == [("pause", "human_approval")]
    assert await hook(world, agent, "PostToolUse", tool_response="\ud83d" + "x" * 10**6, **tool) == [
        ("running", None)
    ]
    assert (await talk.call()).level == 4
    assert (
        await hook(world, agent, "Stop")
        == await hook(world, agent, "Notification")
        == [("pause", "human_input")]
    )
    assert await hook(world, agent, "SessionEnd") == [("finalize", None)]
    assert (await world.get())["session_count"] == 1


async def test_qwen_codes_first_approval_finds_the_only_session_that_waits_for_the_tool(world):
    await world.talk().ask("Fix it", ASKS)
    assert await hook(world, "qwen", "PermissionRequest", tool_name="Edit") == [("tool", "await_tool")]
    assert await hook(world, "qwen", "PermissionRequest", tool_name="Bash") == [("pause", "human_approval")]
    assert await hook(world, "qwen", "Stop") == [("pause", "human_input")]


async def test_qwen_codes_first_approval_is_not_guessed_between_two_sessions(world):
    await world.talk().ask("Fix it", ASKS)
    await world.talk().ask("Test it", Said(tools=(Tool("Bash", id="toolu_2"),)))
    assert await hook(world, "qwen", "PermissionRequest", tool_name="Bash") == [("tool", "await_tool")]
    assert {each["state"] for each in (await world.get())["sessions"]} == {"tool"}


async def test_qwen_codes_prompt_after_a_tool_result_opens_no_turn(world):
    talk = world.talk()
    await talk.ask("Fix it", ASKS)
    await hook(world, "qwen", "PostToolUse", tool_call_id="toolu_1")
    await hook(world, "qwen", "UserPromptSubmit", prompt="")
    assert (await talk.call()).level == 2


async def test_a_denied_tool_gets_no_end_and_the_next_call_closes_the_wait(world):
    talk = world.talk(headers={"X-Claude-Code-Session-Id": "s"})
    await talk.ask("Fix it", ASKS)
    await hook(world, "claude", "PermissionRequest", tool_name="Bash")
    assert (await talk.call()).hint["agent_status"]["state"] == "running"


async def test_a_sub_agents_hooks_leave_its_parent_alone(world):
    await world.talk(headers={"X-Claude-Code-Session-Id": "s"}).ask("Fix it", ASKS)
    await hook(world, "claude-code", "SubagentStart", agent_id="kid")
    await hook(world, "claude-code", "PermissionRequest", agent_id="kid")
    assert (await world.state("s"), await world.state("kid")) == (
        ("tool", "await_tool"),
        ("pause", "human_approval"),
    )


@pytest.mark.parametrize(
    ("agent", "body", "status"), [("emacs", b"{}", 404), ("codex", b"{}", 400), ("codex", b"?", 400)]
)
async def test_an_unknown_agent_or_payload_is_refused(world, agent, body, status):
    async with world.post(body, f"/agenthint/hooks/{agent}", JSON) as response:
        assert response.status == status


@pytest.mark.parametrize(
    ("agent", "name", "members"),
    [
        ("claude-code", "Interrupt", {"source": "user", "reason": "permission_denied"}),
        ("claude-code", "StopFailure", {"error": "server_error"}),
        ("claude-code", "Notification", {"notification_type": "idle_prompt"}),
        ("claude-code", "SessionEnd", {"reason": "resume"}),
        ("codex", "Interrupt", {}),
        ("qwen-code", "Notification", {"notification_type": "idle_prompt"}),
        ("qwen-code", "StopFailure", {}),
    ],
)
async def test_a_turn_that_is_broken_off_at_an_approval_waits_for_input(world, agent, name, members):
    await world.talk(headers={"X-Agent-Session": "s"}).ask("Fix it", ASKS)
    await hook(world, agent, "PermissionRequest", tool_name="Bash")
    reminder = await hook(world, agent, "Notification", notification_type="permission_prompt")
    assert reminder == [("pause", "human_approval")]
    assert await hook(world, agent, name, **members) == [("pause", "human_input")]


@pytest.mark.parametrize(
    ("name", "members"), [("PermissionRequest", {"tool_name": "AskUserQuestion"}), ("Elicitation", {})]
)
async def test_a_question_to_the_person_is_no_approval(world, name, members):
    await world.talk(headers={"X-Claude-Code-Session-Id": "s"}).ask("Fix it", ASKS)
    assert await hook(world, "claude-code", name, **members) == [("pause", "human_input")]


async def test_a_sub_agent_ends_when_it_stops_and_an_unknown_one_makes_no_session(world):
    await world.talk(headers={"X-Claude-Code-Session-Id": "s"}).ask("Fix it", ASKS)
    await hook(world, "claude-code", "SubagentStart", agent_id="kid")
    await hook(world, "claude-code", "SubagentStop", agent_id="kid")
    await hook(world, "claude-code", "SubagentStop", agent_id="compactor")
    assert (await world.state("s"), await world.state("kid")) == (("tool", "await_tool"), ("finalize", None))
    assert (await world.get())["session_count"] == 2


@pytest.mark.parametrize(("agent", "calls_between"), [("claude-code", 0), ("codex", 0), ("codex", 1)])
async def test_a_compaction_that_two_hooks_report_counts_once(world, agent, calls_between):
    talk = world.talk(headers={"X-Agent-Session": "s"})
    await talk.ask("Fix it")
    await hook(world, agent, "PreCompact")
    await hook(world, agent, "PostCompact")
    talk.history.clear()
    for _ in range(calls_between):
        await talk.ask("What happened so far")
    await hook(world, agent, "SessionStart", source="compact")
    assert (await talk.ask("Go on")).counters == (2 + calls_between, 1)


async def test_the_conversation_goes_on_after_a_compaction_that_failed_unreported(world):
    talk = world.talk(headers={"X-Claude-Code-Session-Id": "s"})
    await talk.ask("Fix it", calls())
    await hook(world, "claude-code", "PreCompact", trigger="auto")
    assert [(await talk.call(calls())).counters, (await talk.call()).counters] == [(2, 0), (3, 0)]


@pytest.mark.parametrize(
    ("originator", "state"), [("codex_exec", ("finalize", None)), ("codex-tui", ("pause", "human_input"))]
)
async def test_codexs_end_is_final_only_where_it_cannot_mean_a_resume(start, originator, state):
    before = await start()
    await before.talk(headers={"thread-id": "s", "originator": originator}).ask("Fix it")
    await before.stop()
    world = await start()
    await hook(world, "codex", "SessionEnd", reason="other")
    assert await world.state("s") == state
