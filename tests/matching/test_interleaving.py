"""Generated sessions, interleaved and overlapping, with retries, forks and rewrites."""

import asyncio
from dataclasses import dataclass, replace

from hypothesis import given
from hypothesis import strategies as st

from tests.support import wire
from tests.support.direct import Direct
from tests.support.wire import Result, Said, User, calls
from tests.support.world import Talk

ACTIONS = (
    "start",
    "tool",
    "tool",
    "tool",
    "text",
    "text",
    "fail",
    "fork",
    "slide",
    "clear",
    "compact",
    "remind",
)


@dataclass
class Truth:
    talk: Talk
    parent: str | None = None
    id: str | None = None
    index: int = 0
    epoch: int = 0
    failed: bool = False
    rewritten: bool = False
    sent: int = 0  # entries that the proxy has seen in a request
    finish: object = None


class Model:
    def __init__(self, api, stream):
        self.world, self.api, self.stream, self.sessions = Direct(), api, stream, []

    def settle(self, truth):
        if truth.finish:
            truth.finish()
            truth.finish = None

    async def call(self, truth, answer):
        talk = truth.talk
        if not truth.failed and not isinstance(talk.history[-1], Result | User):
            talk.history.append(User(f"Next request {wire.fresh_id()}"))
        sent, finish = await self.world.begin(talk.body(), wire.PATHS[self.api])
        truth.index += not truth.failed
        truth.epoch += truth.rewritten
        if truth.id is None:
            assert sent.id not in [other.id for other in self.sessions], "merged"
            assert sent.parent == truth.parent
            truth.id = sent.id
        assert (sent.id, sent.counters) == (truth.id, (truth.index, truth.epoch)), "split or miscounted"
        truth.failed, truth.rewritten, truth.sent = answer == 500, False, len(talk.history)
        truth.finish = lambda: finish(answer)  # left open, so that calls overlap
        if not truth.failed:
            talk.history += [answer, *(Result(tool.id, f"Output of {tool.id}") for tool in answer.tools)]

    async def act(self, action, pick):
        if action == "start" or not self.sessions:
            talk = self.world.talk(api=self.api, stream=self.stream, history=[User("The same task for all")])
            self.sessions.append(Truth(talk))
            return await self.call(self.sessions[-1], calls())
        truth = self.sessions[pick % len(self.sessions)]
        self.settle(truth)
        if not truth.failed and action in ("fork", "slide", "clear", "compact", "remind"):
            truth = await getattr(self, action)(truth, pick) or truth
        text = Said(f"An answer {wire.fresh_id()}")
        return await self.call(truth, {"fail": 500, "text": text}.get(action) or calls())

    async def fork(self, truth, pick):
        # A fork at the tip is a continuation until the original goes on, so these are further back.
        own = [
            at for at, entry in enumerate(truth.talk.history[: truth.sent - 1]) if entry in self.own(truth)
        ]
        if own:
            said = truth.talk.history[at := own[pick % len(own)]]
            talk = truth.talk.copy(keep=at + 1)
            talk.history += [
                *(Result(tool.id, "Another outcome") for tool in said.tools),
                User(wire.fresh_id("Instead")),
            ]
            self.sessions.append(Truth(talk, parent=truth.id))
            self.sessions[-1].inherited = list(talk.history)
            return self.sessions[-1]
        return None

    def own(self, truth):
        inherited = getattr(truth, "inherited", ())
        return [entry for entry in truth.talk.history if isinstance(entry, Said) and entry not in inherited]

    async def slide(self, truth, pick):
        replies = [at for at, entry in enumerate(truth.talk.history[: truth.sent]) if isinstance(entry, Said)]
        if replies and replies[-1] > 0:
            truth.talk.history, truth.rewritten = truth.talk.history[replies[-1] :], True

    async def clear(self, truth, pick):
        history = truth.talk.history
        for at, entry in enumerate(history[: truth.sent]):
            if isinstance(entry, Result) and entry.text != "[cleared]":
                history[at], truth.rewritten = replace(entry, text="[cleared]"), True
                return

    async def compact(self, truth, pick):
        if truth.index > 1:
            summary = Said(f"What happened so far {wire.fresh_id()}")
            side = truth.talk.copy(system="You summarize a conversation.", tools=())
            assert (await side.ask("Summarize the conversation.", summary)).id == truth.id
            truth.talk.history, truth.rewritten = [User(f"Earlier:\n{summary.text}")], True

    async def remind(self, truth, pick):
        truth.talk.system = f"It is now {pick}."


@given(
    st.sampled_from(wire.APIS),
    st.booleans(),
    st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 100)), min_size=30, max_size=120),
)
def test_no_session_is_merged_or_split(api, stream, steps):
    async def play():
        model = Model(api, stream)
        for action, pick in steps:
            await model.act(action, pick)
        assert len(model.world.tracker.registry) == len(model.sessions)

    asyncio.run(play())
