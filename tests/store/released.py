"""Conversations of every kind, stopped halfway, as a released version has stored them.

`format-1-conversations.sql` is what commit 429b406 wrote for `first_half`, on the tests' clock. So
nothing in `first_half` may change.
"""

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
