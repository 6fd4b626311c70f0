"""Conversations of every kind, stopped halfway, as a released version has stored them.

`format-1-conversations.sql` is what 0.1.0 wrote for `first_half`, on the tests' clock. `format-2.sql` is what
0.2.0 wrote for both functions, and `format-2-log.json` is what it then showed. So neither may change.
"""

import json

from tests.support import wire
from tests.support.wire import Result, Said, Tool, User

SUMMARY = "The parser dropped the last token. A fix is half written in parse.py."


def step(name, number, tool="bash"):
    return Said(tools=(Tool(tool, id=f"call_{name}_{number:020}"),), id=f"resp_{name}_{number}")


def says(name, text):
    return Said(text, id=f"resp_{name}_{len(text)}")


async def worked(world, name, steps=2, **options):
    talk = world.talk(history=[User(f"Find the bug in the {name} module")], **options)
    for number in range(steps):
        await talk.call(step(name, number), takes_ms=250, result=f"Output of {name}, step {number}")
    talk.last = await talk.call(says(name, f"The {name} bug is found."), takes_ms=250)
    return talk


async def first_half(world):
    talks = {api: await worked(world, api, api=api) for api in wire.APIS}
    talks["declared"] = await worked(world, "declared", headers={"X-Agent-Session": "run-7"})

    # Format 1 gave the agent's own notes a kind of their own.
    talks["notes"] = talk = world.talk(history=[User("<environment_context>Linux</environment_context>")])
    await talk.ask("Tidy the imports", says("notes", "Which ones?"), takes_ms=250)
    talk.last = await talk.ask("Format error: give one action", step("notes", 0), takes_ms=250)

    talks["text tools"] = talk = world.talk(tools=())
    await talk.ask("Count the files", says("text", "```\nls\n```"), takes_ms=250)
    talk.last = await talk.ask("Observation: 3 files", says("text", "```\nls -a\n```"), takes_ms=250)

    talks["window"] = talk = await worked(world, "window", steps=3)
    talk.history = talk.history[3:]
    talk.last = await talk.ask("Go on", says("window", "Going on."), takes_ms=250)

    talks["fork"] = talk = talks["chat"].copy(keep=3)
    talk.last = await talk.ask("Another way", step("fork", 0), takes_ms=250)

    talks["failed"] = talk = await worked(world, "failed")
    talk.last = await talk.ask("Once more", 500)

    talks["summarised"] = talk = await worked(world, "summarised")
    await talk.copy(tools=()).ask("Summarize the conversation.", says("summary", SUMMARY))
    talk.history = [User(f"Earlier:\n{SUMMARY}")]

    talks["handed over"] = talk = world.talk()
    talk.last = await talk.ask(
        "Refund my order, please", step("front", 0, "transfer_to_billing"), takes_ms=250
    )
    talk.system, talk.tools = "You do the billing.", ("refund",)
    talk.history = [User("Refund my order, please")]

    talks["chained"] = talk = world.talk(api="responses")
    talk.last = await talk.ask("Keep this on the server", said := step("chained", 0), takes_ms=250)
    talk.history, talk.options = [Result(said.tools[0].id)], {"previous_response_id": said.id}
    return talks


async def amended_calls(world):
    """One session with all that release 0.2 learned of a call afterwards, and a call of no session."""
    talk = world.talk(headers={"X-Agent-Session": "amended"})
    await talk.ask("Find the leak", step("amended", 0), takes_ms=300)
    world.wait(2000)
    await talk.call(500)
    world.wait(100)
    await talk.call(step("amended", 1))
    await world.event("human_wait_start", kind="approval", session_id="amended")
    world.wait(3000)
    await world.event("human_wait_end", session_id="amended")
    world.wait(500)
    await talk.call(says("amended", "The leak is found."))
    world.wait(1000)
    await talk.copy(system="You predict what comes next.").ask("What would the user say next?")
    await world.get("/calls")  # so that it is written before it is amended
    world.wait(4000)
    await talk.ask("Now fix it", step("amended", 2))
    await world.send(b"not JSON", 400)
    return talk


def assert_shows_all_of(calls, shown_by_release):
    """The calls end with those of `amended_calls`, as this release must show them."""

    def within(old, new):
        if isinstance(old, dict):
            return {name: within(value, new[name]) for name, value in old.items()}
        return new

    moved = ("gap_ms", "human_wait_ms")
    old_calls = json.loads(json.dumps(shown_by_release).replace("seen_afterwards", "detour"))
    old_calls = [{name: value for name, value in call.items() if name not in moved} for call in old_calls]
    assert [within(old, new) for old, new in zip(old_calls, calls, strict=True)] == old_calls
    assert [(call["kind"], call["gap_before_ms"], call["human_wait_before_ms"]) for call in calls[-7:]] == [
        ("main", None, None),
        ("main", 2000, 0),
        ("retry", None, None),
        ("main", 3500, 3000),
        ("side", None, None),
        ("main", 5000, 5000),
        ("unplaced", None, None),
    ]
    assert {call["held_ms"] for call in calls} == {0}


def totals_of(report):
    figures = ("calls", "failed", "input_tokens", "cached_tokens", "lost_tokens")
    causes = [(each["cause"], each["calls"], each["lost_tokens"]) for each in report["causes"]]
    return [report[name] for name in figures], causes, [each["calls"] for each in report["series"]]
