"""Each kind of change, made at a random place in a generated conversation, gets its cause and its place."""

import random

import pytest

from tests.support import wire
from tests.support.prompt_changes import CHANGES, HARMLESS, Judge, Pair, is_right, no_marker
from tests.support.wire import Result, Said, Tool, User

WORDS = [
    "the",
    "parser",
    "reads",
    "naïve",
    "字句",
    "😀",
    '"quoted"',
    "a\\b",
    "x < y",
    "\n",
    "src/main.py",
    "then",
]
CONVERSATIONS = 25


def prose(dice, most):
    words = dice.choices(WORDS, k=dice.randint(1, most))
    return " ".join(str(dice.randrange(3000)) if dice.random() < 0.01 else word for word in words)


def exchange(dice):
    tools = [Tool(arguments={"path": prose(dice, 4), "line": 3}) for _ in range(dice.randrange(3))]
    results = [Result(tool.id, prose(dice, 900)) for tool in tools]
    return [Said(prose(dice, 30), tuple(tools)), *(results or [User(prose(dice, 60))])]


def think(api, messages):
    for at, message in reversed(list(enumerate(messages))):
        thought = f"Thinking about message {at}"
        if message.get("role") != "assistant":
            continue
        if api == "chat":
            message["reasoning_content"] = thought
        elif api == "messages":
            message["content"].insert(0, {"type": "thinking", "thinking": thought, "signature": "c2ln"})
        else:
            messages.insert(at, {"type": "reasoning", "summary": [{"type": "summary_text", "text": thought}]})


def generated(api, dice):
    history = [User(prose(dice, 60)), *[entry for _ in range(dice.randrange(20)) for entry in exchange(dice)]]
    system, names = (
        prose(dice, dice.choice([40, 2000, 20_000])),
        [f"tool_{n}" for n in range(dice.randrange(6))],
    )
    pair = Pair(
        api, *[wire.request(api, each, system, names) for each in (history, history + exchange(dice))]
    )
    for body in (pair.old, pair.new):
        think(api, pair.messages(body))
        for tool in body.get("tools", ()):
            schema = {"type": "object", "properties": {"path": {"type": "string"}}}
            tool.get("function", tool)["input_schema" if api == "messages" else "parameters"] = schema
    return pair


@pytest.fixture(scope="module")
def pairs():
    dice = random.Random(0)
    return {api: [generated(api, dice) for _ in range(CONVERSATIONS)] for api in wire.APIS}


@pytest.fixture(scope="module")
def judge():
    return Judge()


@pytest.mark.parametrize("change", CHANGES + HARMLESS, ids=lambda change: change.__name__)
def test_a_change_gets_its_cause_and_place(api, change, pairs, judge):
    dice, tried = random.Random(1), 0
    for original in pairs[api]:
        if expected := change(pair := original.copy(), dice):
            explanation, tried = judge.explain(pair), tried + 1
            assert is_right(explanation, expected), (explanation, expected)
    assert tried > CONVERSATIONS / 8 or (change is no_marker and api != "messages")
