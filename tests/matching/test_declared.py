"""Ids that come with the request: ours, and each agent's own with its real meaning."""

import json

import pytest

from tests.matching.texts import TASK
from tests.support import wire
from tests.support.wire import Said, Tool, User, calls


async def test_our_headers_name_the_session_and_are_not_relayed(served):
    headers = {"X-Agent-Session": "child", "X-Agent-Parent-Session": "root", "thread-id": "theirs"}
    sent = await served.send(headers=headers)
    assert (sent.id, sent.parent, sent.response.headers["X-Agent-Session"]) == ("child", "root", "child")
    side = await served.send(headers=headers | {"X-Agent-Call-Kind": "side"})
    assert (side.id, side.counters, side.level) == ("child", (1, 0), 1)
    assert [name for name in side.headers if name.lower().startswith("x-agent")] == ["X-Agent-Hint"]


async def test_a_path_prefix_names_the_session(served):
    sent = await served.send(path="/s/run%2F7/v1/chat/completions")
    assert (sent.id, sent.target) == ("run/7", "/v1/chat/completions")
    assert (await served.session("run%2F7"))["call_index"] == 1


async def test_going_back_under_a_declared_id_is_no_rewrite_but_a_new_history_is(world):
    talk = world.talk(headers={"X-Agent-Session": "s-1"})
    await talk.work(2)
    del talk.history[3:]
    assert (await talk.ask("Undo that")).counters == (4, 0)
    talk.history = []
    assert (await talk.ask("Something else entirely")).counters == (5, 1)


async def test_a_new_id_on_an_old_history_is_a_fork(world):
    talk = world.talk(api="responses", headers={"User-Agent": "pi/1.11.0 (linux)", "session-id": "one"})
    assert (await talk.work(1)).hint["session"]["agent_type"] == "pi-agent"
    fork = await talk.copy(headers=talk.headers | {"session-id": "two"}).ask("Another way")
    assert (fork.id, fork.parent, fork.counters) == ("two", "one", (1, 0))
    assert (await talk.ask("Go on")).counters == (3, 0)


def codex(thread, window=0, **metadata):
    return {
        "thread-id": thread,
        "session-id": "family",
        "x-codex-window-id": f"{thread}:{window}",
        "x-codex-turn-metadata": json.dumps({"turn_id": "t1", "request_kind": "turn"} | metadata),
    }


async def test_codex_threads_windows_turns_and_sub_agents(world):
    """`declared_side` and `declared_turn`: Codex's headers."""
    talk = world.talk(api="responses", headers=codex("root", window=3))
    first = await talk.ask("Fix it", calls("spawn_agent"))
    assert (first.id, first.counters, first.hint["session"]["agent_type"]) == ("root", (1, 0), "codex")
    child = await talk.copy(headers=codex("kid") | {"x-codex-parent-thread-id": "root"}).ask("Look at this")
    assert (child.id, child.parent, child.level) == ("kid", "root", 2)
    assert child.hint["session"]["derivation"] == {"relation": "spawn"}
    assert (await talk.copy(headers=codex("root", 3, request_kind="compaction")).call()).level == 1
    talk.headers, talk.history = codex("root", window=4), [User("Fix it"), User("An opaque summary")]
    assert ((sent := await talk.call()).counters, sent.level) == ((2, 1), 2)
    talk.headers = codex("root", window=4, turn_id="t2")
    assert ((sent := await talk.ask("More")).counters, sent.level) == ((3, 1), 3)


async def test_a_claude_code_sub_agent_has_an_id_of_its_own(world):
    headers = {"X-Claude-Code-Session-Id": "root"}
    talk = world.talk(api="messages", headers=headers)
    await talk.ask("Fix it", calls("Agent"))
    child = await world.talk(api="messages", headers=headers | {"x-claude-code-agent-id": "a1"}).ask("Look")
    assert (child.id, child.parent, child.level) == ("a1", "root", 2)
    assert ((back := await talk.call()).id, back.counters) == ("root", (2, 0))


@pytest.mark.parametrize("header", ["X-Claude-Code-Session-Id", "x-session-id"])
async def test_conversations_that_share_an_id_each_get_their_own(world, header):
    talk = world.talk(headers={header: "family"})
    await talk.ask("Fix it", calls("Agent"))
    scouts = [world.talk(system="You are a scout.", headers=talk.headers) for _ in range(2)]
    ids = [(await scout.ask(f"Look at part {n}", calls())).id for n, scout in enumerate(scouts)]
    assert len({"family", *ids}) == 3
    assert [((sent := await scout.call()).id, sent.counters) for scout in scouts] == [
        (each, (2, 0)) for each in ids
    ]
    assert ((back := await talk.call()).id, back.counters) == ("family", (2, 0))


async def test_opencode_names_a_sub_agents_parent(world):
    sent = await world.send(headers={"x-opencode-session-id": "kid", "x-parent-session-id": "root"})
    assert (sent.id, sent.parent, sent.hint["session"]["agent_type"]) == ("kid", "root", "opencode")


@pytest.mark.parametrize(
    ("header", "answer"), [("X-Claude-Code-Session-Id", Said("Done.")), ("X-Agent-Session", calls())]
)
async def test_a_toolless_question_under_an_agents_own_id_or_a_busy_one_is_a_side_call(world, header, answer):
    talk = world.talk(headers={header: "s-1"})
    await talk.ask(TASK, answer)
    body = wire.request("chat", [User("Is this a new topic?")], "Answer yes or no.")
    assert (await world.send(body, Said("no"), headers=talk.headers)).level == 1
    assert (await talk.ask("Next")).counters == (2, 0)


async def test_guard_calls_under_a_declared_id_raise_no_epoch(world):
    talk = world.talk(tools=(), headers={"X-Agent-Session": "s-1"})
    for number in range(1, 5):
        sent = await talk.ask(f"Question {number}")
        guard = await talk.copy(keep=0, system="Is this safe?").ask(talk.history[-1].text)
        assert (sent.counters, guard.counters, guard.level) == ((number, 0), (number, 0), 1)


async def test_a_helper_inside_a_tool_under_a_declared_id_leaves_the_counters_alone(world):
    talk = world.talk(headers={"X-Agent-Session": "s-1"})
    await talk.ask("Fix it", calls())
    await talk.call(calls("scout"))
    await talk.copy(keep=0, system="You are a scout.", tools=("read",)).work(2)
    assert (await talk.call()).counters == (3, 0)


async def test_a_long_id_is_also_found_by_its_digest(served):
    sent = await served.send(headers={"X-Agent-Session": "a" * 200})
    assert (await served.event("turn_end", session_id=sent.id))["session_id"] == "a" * 200


@pytest.mark.parametrize("header", ["X-Agent-Session", "X-Claude-Code-Session-Id", "x-session-id"])
@pytest.mark.parametrize("finished", [True, False])
@pytest.mark.parametrize("system", ["Write a title for this conversation.", "Finde eine Überschrift."])
async def test_a_title_ahead_of_the_first_call_never_takes_the_conversations_place(
    world, header, finished, system
):
    title = world.talk(system=system, tools=(), history=[User(TASK)]).body()
    _, finish = await world.begin(title, wire.PATHS["chat"], {header: "s"})
    finished and finish(Said("Parser bug"))
    talk = world.talk(headers={header: "s"})
    first = await talk.ask(TASK, calls())
    finished or finish(Said("Parser bug"))
    assert await world.state("s") == ("tool", "await_tool")
    used = int("title" not in system)  # one that went out as a main call keeps its index
    assert [(each.id, each.counters, each.level) for each in (first, await talk.call())] == [
        ("s", (1 + used, 0), 3),
        ("s", (2 + used, 0), 2),
    ]


@pytest.mark.parametrize(
    ("calls_before", "first", "second"),
    [
        (2, {"tools": ()}, {"system": "B"}),
        (1, {}, {"system": "B"}),
        (1, {"tools": ()}, {}),
        (1, {"tools": (), "history": [User("Earlier"), Said("Yes")]}, {"system": "B"}),
        (1, {"tools": ()}, {"system": "B", "history": [User("Earlier"), Said("Yes")]}),
    ],
)
async def test_no_other_first_call_is_taken_for_a_title(world, calls_before, first, second):
    talk = world.talk(headers={"X-Agent-Session": "s"}, **first)
    for _ in range(calls_before):
        await talk.ask(TASK)
    assert (await world.talk(headers=talk.headers, **second).ask("More")).counters[0] == calls_before + 1


SHARED = {"x-session-id": "family"}
REMOVAL = Said(tools=(Tool(arguments={"command": "rm -rf build"}),))


@pytest.mark.parametrize(
    ("answer", "other", "text", "stays"),
    [
        (Said("Done."), {}, "A new chat", True),
        (calls(), {}, "A new chat", False),
        (Said("Done."), {"system": "B", "tools": ("read",)}, "A new chat", False),
        (Said("Done."), {"system": "B"}, "A new chat", True),
        (Said("Done."), {"tools": ("read",)}, "A new chat", True),
        (calls(), {}, "<summary>What came before</summary>", True),
        (calls(), {}, TASK, True),
        (REMOVAL, {"system": "Is this safe?", "tools": ()}, "rm -rf build", True),
        (REMOVAL, {"system": "You chat.", "tools": ()}, "What shall I cook tonight?", False),
    ],
)
async def test_a_shared_id_stays_with_what_may_be_its_own_conversation(world, answer, other, text, stays):
    await world.talk(headers=SHARED).ask(TASK, answer)
    assert ((await world.talk(headers=SHARED, **other).ask(text)).id == "family") is stays


async def test_a_conversation_beside_an_open_call_leaves_the_shared_id_and_its_parent(world):
    headers = SHARED | {"X-Agent-Parent-Session": "root"}
    await world.begin(world.talk(history=[User(TASK)]).body(), wire.PATHS["chat"], headers)
    assert ((sent := await world.talk(headers=headers).ask("A new chat")).id != "family", sent.parent) == (
        True,
        None,
    )


@pytest.mark.parametrize("sign", ["event", "side call"])
async def test_a_shared_id_stays_through_a_compaction_in_mid_turn(world, sign):
    talk = world.talk(headers=SHARED)
    await talk.ask(TASK, calls())
    await talk.call(calls())
    if sign == "event":
        await world.declare("compaction_start", "family")
        await world.declare("compaction_end", "family")
    else:
        await talk.copy(headers=SHARED | {"X-Agent-Call-Kind": "side"}).call(Said("Short."))
    assert ((sent := await talk.copy(keep=0).ask("In short")).id, sent.counters) == ("family", (3, 1))


async def test_a_shared_id_stays_through_an_edit_and_a_held_history(world):
    talk = world.talk(api="responses", headers=SHARED)
    await talk.ask("Go", Said(tools=(Tool(id="call_0"),)))
    talk.history[0] = User("Go!")
    assert (await talk.call(asked := calls())).id == "family"
    held = talk.copy(history=talk.history[-1:], previous_response_id="resp_from_elsewhere")
    assert (asked.tools and (await held.call()).id) == "family"


async def test_a_call_during_a_declared_compaction_is_a_side_call_until_the_history_is_new(world):
    """`declared_side`: the hooks that Claude Code, Codex and Pi run before a compaction."""
    talk = world.talk(headers={"X-Agent-Session": "s"})
    await talk.work(1)
    await world.declare("compaction_start", "s")
    assert (await talk.copy(keep=0).ask("Shorten this")).level == 1
    assert (await talk.copy(keep=0, tools=("write",)).ask("And this")).level == 1
    assert (await talk.copy(keep=0).ask("In short")).counters == (3, 1)


async def test_a_compaction_that_is_never_closed_demotes_only_three_calls(world):
    talk = world.talk(headers={"X-Agent-Session": "s"})
    await talk.ask(TASK)
    await world.declare("compaction_start", "s")
    assert [(await talk.ask(f"More {n}")).level for n in range(4)] == [1, 1, 1, 3]


async def test_the_call_after_a_declared_compaction_is_a_main_call_whatever_it_looks_like(world):
    talk = world.talk(headers={"X-Agent-Session": "s"})
    await talk.work(1)
    await world.declare("compaction_end", "s")
    assert ((sent := await talk.copy(keep=0, system="B", tools=()).ask("Go")).counters, sent.level) == (
        (3, 1),
        3,
    )


@pytest.mark.parametrize(
    ("first", "answer", "second", "level"),
    [
        ({}, 500, {"tools": ()}, 3),
        ({"tools": ()}, None, {"tools": ()}, 3),
        ({}, calls(), {"tools": ("read",)}, 3),
        ({}, calls(), {"tools": ()}, 1),
    ],
)
async def test_the_first_question_under_a_new_system_prompt_may_be_a_new_start(
    world, first, answer, second, level
):
    headers = {"X-Agent-Session": "s"}
    await world.talk(headers=headers, history=[User(TASK), User("Be quick")], **first).call(answer)
    assert (await world.talk(headers=headers, system="B", **second).ask(TASK)).level == level


async def test_a_transcript_without_tools_under_the_sessions_own_system_prompt_is_a_side_call(world):
    talk = world.talk(headers={"X-Agent-Session": "s"})
    await talk.work(1)
    assert (await talk.copy(keep=0, tools=()).ask("User: hello\nAssistant: hi")).level == 1
    assert (await talk.copy(keep=0, tools=()).ask("A plain new question")).level == 3


@pytest.mark.parametrize("others", ["b", "ab"])
async def test_a_side_call_stays_with_the_session_that_it_names_whichever_others_it_fits(world, others):
    for name in "ab":
        await world.talk(headers={"X-Agent-Session": name}).ask(f"Fix the bug of {name}")
    for name in others:
        side = {"X-Agent-Session": name, "X-Agent-Call-Kind": "side"}
        helper = world.talk(system="You keep notes.", tools=("recall",), headers=side)
        await helper.ask("Note what matters", Said(tools=(Tool("recall", id="call_0"),)))
    sent = await helper.copy(headers={"X-Agent-Session": "a"}).call()
    assert (sent.id, sent.counters, sent.level) == ("a", (1, 0), 1)


@pytest.mark.parametrize("header", ["X-Agent-Session", "x-session-id"])
@pytest.mark.parametrize("tools", [(), ("bash",)])
@pytest.mark.parametrize("text", ["What shall I cook tonight?", TASK])
async def test_a_new_chat_without_tools_under_a_used_id_is_a_persons_call(world, header, tools, text):
    await world.talk(headers={header: "s"}, tools=tools).ask(TASK)
    chat = world.talk(headers={header: "s"}, system="You chat.", tools=())
    sent = [await chat.ask(text), await chat.ask("And then?")]
    assert [(each.level, each.counters[1]) for each in sent] == [(3, 0), (3, 0)]
    assert (sent[1].id, sent[1].counters[0]) == (sent[0].id, sent[0].counters[0] + 1)


@pytest.mark.parametrize("helpers", [1, 2])
async def test_helpers_that_pass_for_a_new_chat_cost_their_session_no_epoch(world, helpers):
    talk = world.talk(headers={"X-Agent-Session": "s"})
    await talk.work(1)
    for number in range(helpers):
        await talk.copy(keep=0, system=f"You are guard {number}.", tools=()).ask("Is it a new topic?")
    assert ((sent := await talk.ask("Next")).counters, sent.level) == ((3 + helpers, 0), 3)


async def test_two_chats_without_tools_that_start_at_once_under_a_shared_id_each_get_their_own(world):
    await world.begin(world.talk(tools=(), history=[User(TASK)]).body(), wire.PATHS["chat"], SHARED)
    assert (await world.talk(tools=(), headers=SHARED).ask("A new chat")).id != "family"


async def test_a_helpers_reply_that_is_added_to_the_whole_history_is_no_summary(world):
    talk, query = world.talk(headers={"X-Agent-Session": "s"}), "Where does the lexer handle tabs?"
    await talk.work(1)
    await talk.copy(keep=0, system="You reword questions.", tools=()).ask("And tabs?", Said(query))
    assert (await talk.ask(query)).counters == (4, 0)
