import asyncio
import json
import sys

import aiohttp
import pytest

from benchmarks.processes import free_port
from tests.support.wire import Said, Tool
from tests.support.world import until

SUMMARY = Said("The files were listed and nothing was changed.")
APPROVED = ["running", "await_tool", "human_approval", "await_tool", "running", "human_input"]
APPROVAL_EXTENSION = (
    'export default (pi) => pi.on("tool_call", async (_, ctx) => { await ctx.ui.confirm("Run it?", ""); });'
)


def runs(name="bash", **arguments):
    return Said(tools=(Tool(name, arguments or {"command": "ls", "description": "List files"}),))


def told(provider):
    """Each request's session (numbered as first seen), call index, epoch and priority."""
    hinted = [each for each in provider.received if each.hint]
    ids = list(dict.fromkeys(each.id for each in hinted))
    return [(ids.index(each.id), *each.counters, each.level) for each in hinted]


def agent_types(provider):
    return {each.hint["session"]["agent_type"] for each in provider.received if each.hint}


async def say(process, **message):
    process.stdin.write(json.dumps(message).encode() + b"\n")


async def hear(process, wanted):
    async with asyncio.timeout(60):
        async for line in process.stdout:
            if wanted(message := json.loads(line)):
                return message
    raise AssertionError("the agent ended first")


async def test_pi_unmodified_is_recognised_over_resume_and_sends_the_same_bytes(set_up, provider):
    pi = await set_up("pi", "pi")
    pi.edit(".pi/agent/settings.json", lambda settings: settings | {"extensions": []})
    provider.answers += [runs(), Said("Listed."), Said("Welcome.")]
    assert "Listed." in await pi.run("pi", "-p", "List the files")
    await pi.run("pi", "-c", "-p", "Thanks")
    assert (told(provider), agent_types(provider)) == (
        [(0, 1, 0, 3), (0, 2, 0, 2), (0, 3, 0, 3)],
        {"pi-agent"},
    )

    pi.edit(
        ".pi/agent/models.json",
        lambda models: json.loads(json.dumps(models).replace(pi.world.url, provider.url)),
    )
    await pi.run("pi", "-p", "List the files")
    assert (provider.received[3].hint, provider.received[3].body) == (None, provider.received[0].body)


async def test_pi_with_the_extension_reports_an_approval_and_a_compaction(set_up, provider):
    pi = await set_up("pi", "pi")
    pi.edit(".pi/agent/settings.json", lambda settings: settings | {"compaction": {"keepRecentTokens": 1}})
    (pi.home / "approve.js").write_text(APPROVAL_EXTENSION)
    provider.answers += [runs(), Said("Listed.")]
    provider.default = lambda _: SUMMARY
    process = await pi.start("pi", "--mode", "rpc", "-e", pi.home / "approve.js")
    await say(process, type="prompt", message="List the files")
    question = await hear(process, lambda message: message.get("method") == "confirm")
    await pi.reaches("human_approval")
    await say(process, type="extension_ui_response", id=question["id"], confirmed=True)
    await hear(process, lambda message: message["type"] == "agent_settled")
    await pi.reaches("human_input")
    assert pi.states() == APPROVED

    await say(process, type="compact")
    assert (await hear(process, lambda message: message.get("command") == "compact"))["success"]
    await say(process, type="prompt", message="Thanks")
    await hear(process, lambda message: message["type"] == "agent_settled")
    process.stdin.close()
    await pi.reaches("finalize")
    assert list(dict.fromkeys(told(provider))) == [(0, 1, 0, 3), (0, 2, 0, 4), (0, 2, 0, 1), (0, 3, 1, 3)]


async def test_pi_works_on_when_its_events_reach_no_proxy(set_up, provider):
    pi = await set_up("pi", "pi")
    pi.environment["AGENTHINT_URL"] = f"http://127.0.0.1:{free_port()}"
    provider.answers += [runs(), Said("Listed.")]
    assert await pi.run("pi", "-p", "List the files") == "Listed.\n"


async def test_codex_with_hooks_over_resume_and_fork(set_up, provider):
    codex = await set_up("codex", "codex")
    provider.answers += [runs("exec_command", cmd="ls"), Said("Listed."), Said("Welcome."), Said("Forked.")]
    argv = ["codex", "exec", "--skip-git-repo-check", "--dangerously-bypass-hook-trust"]
    await codex.run(*argv, "List the files")
    await codex.reaches("finalize")
    assert codex.states() == ["running", "await_tool", "running", "human_input", "finalize"]
    await codex.run(*argv, "resume", provider.received[0].id, "Thanks")
    await codex.run(*argv, "fork", provider.received[0].id, "Another way")
    assert (told(provider), agent_types(provider)) == (
        [(0, 1, 0, 3), (0, 2, 0, 2), (0, 3, 0, 3), (1, 1, 0, 3)],
        {"codex"},
    )
    assert provider.received[3].parent == provider.received[0].headers["thread-id"]


async def test_claude_code_with_hooks_reports_an_approval_a_sub_agent_and_a_compaction(set_up, provider):
    claude = await set_up("claude-code", "claude")
    provider.answers += [runs("Bash", command="touch new.txt"), Said("Made it.")]
    streams = ["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
    process = await claude.start(
        "claude", "-p", *streams, "--permission-mode", "default", "--permission-prompt-tool", "stdio"
    )

    async def ask(text):
        await say(process, type="user", message={"role": "user", "content": text})

    await ask("Make a file")
    question = await hear(process, lambda message: message["type"] == "control_request")
    await claude.reaches("human_approval")
    verdict = {"behavior": "allow", "updatedInput": question["request"]["input"]}
    answer = {"subtype": "success", "request_id": question["request_id"], "response": verdict}
    await say(process, type="control_response", response=answer)
    await hear(process, lambda message: message["type"] == "result")

    task = runs(
        "Agent",
        description="Look",
        prompt="Inspect the files.",
        subagent_type="general-purpose",
        run_in_background=False,
    )
    provider.answers += [
        task,
        Said("Inspected."),
        Said("It looked."),
        Said(f"<summary>{SUMMARY.text}</summary>"),
        Said("Welcome."),
    ]
    for text in ("Send a scout", "/compact", "Thanks"):
        await ask(text)
        await hear(process, lambda message: message["type"] == "result")
    process.stdin.close()
    await claude.reaches("finalize")
    assert told(provider) == [
        (0, 1, 0, 3),
        (0, 2, 0, 4),
        (0, 3, 0, 3),
        (1, 1, 0, 2),
        (0, 4, 0, 2),
        (0, 4, 0, 1),
        (0, 5, 1, 3),
    ]
    assert (agent_types(provider), (claude.project / "new.txt").exists()) == ({"claude-code"}, True)


async def test_opencode_with_the_plug_in_marks_its_title_and_reports_an_approval(set_up, provider):
    opencode = await set_up("opencode", "opencode")
    opencode.edit(".config/opencode/opencode.json", lambda config: config | {"permission": {"bash": "ask"}})
    script = [runs(), Said("Listed.")]
    provider.default = lambda received: script.pop(0) if b'"tools"' in received.body else Said("A title")
    process = await opencode.start("opencode", "serve", "--port", str(port := free_port()))
    await process.stdout.readuntil(b"listening")
    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}", raise_for_status=True) as server:

        async def call(path, body=None):
            async with server.request("GET" if body is None else "POST", path, json=body) as response:
                return await response.json()

        session = (await call("/session", {}))["id"]
        turn = asyncio.create_task(
            call(f"/session/{session}/message", {"parts": [{"type": "text", "text": "List the files"}]})
        )
        await opencode.reaches("human_approval")
        [question] = await until(lambda: call("/permission"))
        await call(f"/permission/{question['id']}/reply", {"reply": "once"})
        await turn
    await opencode.reaches("human_input")
    assert (sorted(told(provider)), provider.received[0].id) == (
        [(0, 1, 0, 1), (0, 1, 0, 3), (0, 2, 0, 4)],
        session,
    )
    assert (opencode.states(), agent_types(provider)) == (APPROVED, {"opencode"})


async def test_qwen_code_sends_no_id_and_its_hooks_find_the_session(set_up, provider):
    qwen = await set_up("qwen-code", "qwen")
    provider.answers += [runs("run_shell_command", command="ls"), Said("Listed.")]
    await qwen.run("qwen", "--yolo", "-p", "List the files")
    await qwen.run("qwen", "--yolo", "-c", "-p", "Thanks")
    main_calls = [each for each in told(provider) if each[3] > 1]
    assert (main_calls, agent_types(provider)) == ([(0, 1, 0, 3), (0, 2, 0, 2), (0, 3, 0, 3)], {"qwen-code"})
    assert qwen.states()[:4] == ["running", "await_tool", "running", "human_input"]


async def test_a_sub_agent_of_qwen_code_ends_and_its_parent_goes_on(set_up, provider, collector):
    qwen = await set_up("qwen-code", "qwen")
    task = runs("agent", description="Look", prompt="Inspect the files.", run_in_background=False)
    provider.answers += [
        task,
        runs("run_shell_command", command="ls"),
        Said("Inspected."),
        Said("It looked."),
    ]
    await qwen.run("qwen", "--yolo", "-p", "Send a scout")
    assert told(provider)[:4] == [(0, 1, 0, 3), (1, 1, 0, 2), (1, 2, 0, 2), (0, 2, 0, 2)]

    def ended():
        reports = [json.loads(each.body) for each in collector.received]
        return [
            each["session"]["session_id"] for each in reports if each["agent_status"]["state"] == "finalize"
        ]

    assert (await until(ended))[0] == provider.received[1].id


async def test_qwen_code_does_not_paste_the_token_into_its_hook_command(set_up):
    qwen = await set_up("qwen-code", "qwen")
    spy = qwen.home / "curl"
    spy.write_text('#!/bin/sh\ncat /proc/$$/cmdline /proc/$PPID/cmdline >> "$HOME/arguments"\n')
    spy.chmod(0o755)
    qwen.environment["PATH"] = f"{qwen.home}:{qwen.environment['PATH']}"
    await qwen.run("qwen", "-p", "Hello")
    arguments = (qwen.home / "arguments").read_text()
    assert ("Bearer" in arguments, "s3cret" in arguments) == (True, False)


OPENAI_AGENTS = """
from agents import Agent, Runner, function_tool

@function_tool
def bash(command: str, description: str) -> str:
    return "calc.py"

expert = Agent("expert", instructions="You are the expert.", model="mock-1")
scout = Agent("scout", instructions="You are a scout.", model="mock-1").as_tool("scout", "Looks around")
agent = Agent("front", instructions="You greet.", model="mock-1", tools=[bash, scout], handoffs=[expert])
result = Runner.run_sync(agent, "List the files")
Runner.run_sync(result.last_agent, "Thanks", previous_response_id=result.last_response_id)
"""

LANGCHAIN = '''
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware

def bash(command: str, description: str) -> str:
    """Runs a command."""
    return "README.md and calc.py"

summarise = SummarizationMiddleware("openai:mock-1", trigger=("messages", 6), keep=("messages", 2))
agent = create_agent("openai:mock-1", [bash], system_prompt="You are careful.", middleware=[summarise])
agent.invoke({"messages": [{"role": "user", "content": "List the files, please"}]})
'''


async def test_openai_agents_with_a_sub_agent_a_handoff_and_a_response_id(set_up, provider):
    pytest.importorskip("agents", reason="needs the `agents` extra")
    agent = await set_up("openai-agents", sys.executable)
    handoff = Said(tools=(Tool("transfer_to_expert", {}),))
    provider.answers += [
        runs(),
        runs("scout", input="Inspect the calculator"),
        Said("Fine."),
        handoff,
        Said("Done."),
    ]
    await agent.run(sys.executable, "-c", OPENAI_AGENTS)
    assert told(provider) == [
        (0, 1, 0, 3),
        (0, 2, 0, 2),
        (1, 1, 0, 2),
        (0, 3, 0, 2),
        (0, 4, 0, 2),
        (0, 5, 0, 3),
    ]


async def test_langchain_with_summarisation(set_up, provider):
    pytest.importorskip("langchain", reason="needs the `agents` extra")
    agent = await set_up("langchain", sys.executable)
    provider.answers += [runs(), runs(), runs(), SUMMARY, Said("Listed.")]
    await agent.run(sys.executable, "-c", LANGCHAIN)
    assert told(provider) == [(0, 1, 0, 3), (0, 2, 0, 2), (0, 3, 0, 2), (0, 3, 0, 1), (0, 4, 1, 2)]
