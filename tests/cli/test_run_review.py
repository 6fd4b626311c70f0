"""What `run` says of its command's use of the cache: the closing line, the gates and the changed text."""

import json
import sys

import pytest
from aiohttp import web

from agenthint_proxy.cli.run_changes import change_lines
from agenthint_proxy.observe.changed_requests import ChangedRequests
from tests.support import wire
from tests.support.billing import Agent, openai
from tests.support.world import run_command

AGENT = """
import json, os, sys, urllib.request
careless = sys.argv[1] == "careless"
rules = "".join(f"Rule {n}: check each claim against the files before you answer.\\n" for n in range(90))
tools = [{"type": "function", "function": {"name": name, "parameters": {}}} for name in ("read", "grep")]
messages = [{"role": "user", "content": "Find the bug."}]
for step in range(4):
    n = step * careless
    system = f"The time is 12:00:{8 + n}.\\n{rules}Budget left: {100 - 30 * n} calls\\n{rules}"
    if n > 1:
        messages[2 * step - 2]["content"] = "[output \\x1b[2J trimmed]"
    body = {"model": "gpt-4o", "messages": [{"role": "system", "content": system}, *messages]}
    body |= {"tools": tools[:: -1 if n % 2 else 1], "reasoning_effort": "low" if n % 2 else "high"}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode())
    with urllib.request.urlopen(request) as reply:
        said = json.load(reply)["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "def parse(): pass"}
    messages += [said, result]
sys.exit(int(sys.argv[2]))
"""


@pytest.fixture
def run(provider):
    """Against a provider that caches the longest common beginning, at four characters a token."""
    last = ""

    def caching(received):
        nonlocal last
        body = json.loads(received.body)
        prompt = json.dumps([body["tools"], body["reasoning_effort"], body["messages"]])
        common = next(
            (at for at, pair in enumerate(zip(last, prompt, strict=False)) if len(set(pair)) > 1), 0
        )
        last, usage = prompt, openai(len(prompt) // 4, common // 4)
        said = wire.Said(
            tools=(wire.Tool("read", id=f"call_{len(body['messages'])}"),)
        )  # as mocks number them

        async def answer(_):
            return web.json_response(wire.whole_reply("chat", said) | {"usage": usage})

        return answer

    provider.default = caching
    return lambda *options, agent="careless", code=0: run_command(
        "run", "--upstream", provider.url, *options, "--", sys.executable, "-c", AGENT, agent, code
    )


async def test_one_run_leads_to_each_of_five_mistakes(run, tmp_path):
    done = await run("--show-changes", "--max-breaks", "0")
    added = [line[4:] for line in done.stderr.splitlines() if line.startswith("  + ")]
    for mistake in (
        "tools: ",
        "The time is 12:00:",
        "Budget left: ",
        "reasoning_effort: ",
        r"[output \x1b[2J trimmed]",
    ):
        assert sum(mistake in line for line in added) == 1, mistake
    assert (done.returncode, len(added), "a result of read" in done.stderr) == (1, 5, True)
    assert done.stderr.splitlines()[-1].startswith("agenthint-proxy: spent $0.0")
    assert not any(b"Budget" in path.read_bytes() for path in (tmp_path / "state").glob("*.sqlite3*"))


async def test_no_text_is_shown_unasked_and_a_failing_commands_code_wins(run):
    done = await run("--max-lost", "5", code=7)
    assert (done.returncode, "more than 5%" in done.stderr, "Budget" in done.stderr) == (7, True, False)


async def test_a_careful_agent_passes_both_gates(run):
    done = await run("--max-lost", "0", "--max-breaks", "0", "--show-changes", agent="careful")
    assert (done.returncode, len(done.stderr.splitlines())) == (0, 1)


async def test_a_command_that_makes_no_call_does_not_pass():
    done = await run_command("run", "--max-breaks", "0", "--", sys.executable, "-c", "")
    assert (done.returncode, "nothing to judge" in done.stderr) == (2, True)


async def test_sessions_are_shown_by_their_first_requests(world):
    changed = ChangedRequests()
    world.proxy.tracker.on_placing = changed.placed
    world.proxy.tracker.ending_listeners.append(changed.ended)
    rules = " ".join(f"Rule {n}: check each claim against the files." for n in range(200))
    for session, system in [("a", f"Ticket 1. {rules}"), ("a", "Sum up."), ("b", f"Ticket 2. {rules}")]:
        await Agent(world, session, system=system).call(openai(2500, 0), 2500)
    assert {"  - Ticket 1. ", "  + Ticket 2. "} <= set(change_lines(changed.changes))


@pytest.mark.parametrize("kind", ["function", "custom"])
async def test_an_edited_tool_is_shown_under_the_name_that_the_explanation_has(world, kind):
    changed = ChangedRequests()
    world.proxy.tracker.on_placing = changed.placed
    world.proxy.tracker.ending_listeners.append(changed.ended)
    talk = world.talk(system="Check each claim. " * 400)
    for description in ("Edits a file", "Edits two files"):
        tools = [{"type": kind, kind: {"name": "patch", "description": description}}]
        talk.history.append(wire.User(description))
        await world.send(talk.body() | {"tools": tools}, said := wire.Said(f"Done: {description}"))
        talk.history.append(said)
    assert [line[2] for line in change_lines(changed.changes) if "Edits" in line] == ["-", "+"]
