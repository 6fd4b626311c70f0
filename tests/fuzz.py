"""Coverage-guided fuzzing of everything that reads outside bytes. Needs atheris; pytest does not run it.

python -m tests.fuzz {reply,body,event,leg} [-max_total_time=SECONDS]
"""

import asyncio
import contextlib
import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["agenthint_proxy"]):
    from agenthint_proxy.agents.declarations import read_request
    from agenthint_proxy.apis import APIS
    from agenthint_proxy.apis.errors import Unreadable
    from agenthint_proxy.apis.prompts import PromptReader
    from agenthint_proxy.config.keys import Config
    from agenthint_proxy.control.events import declare
    from agenthint_proxy.control.hooks import Hooks
    from agenthint_proxy.facts.clock import Clock
    from agenthint_proxy.facts.reply import Outcome, Reply
    from agenthint_proxy.hint.composer import Composer
    from agenthint_proxy.net.refusal import Refusal
    from agenthint_proxy.observe.tracker import Tracker
    from agenthint_proxy.store import session_format
    from tests.apis.test_readers import read_reply
    from tests.relay.in_memory import SEEDS, check_leg
    from tests.support import wire

CONFIG = Config.model_validate({"dialect": "v1", "limits": {"maxSessions": 20}})
TRACKER, PROMPTS = Tracker(CONFIG, Clock()), {api.name: PromptReader(api, 1000) for api in APIS}
COMPOSERS = [Composer(config, TRACKER.statistics, TRACKER.clock) for config in (CONFIG, Config())]
HOOKS = Hooks(TRACKER)
LOOP = asyncio.new_event_loop()
SAID = wire.Said("Let me look at it.", (wire.Tool(id="call_0"), wire.Tool()))
HISTORY = [
    wire.User("Summarise this conversation"),
    SAID,
    wire.Result("call_0"),
    wire.Said("It is all done."),
]


def reply(data):
    for api in wire.APIS:
        whole = read_reply(api, [data])
        assert read_reply(api, [data[at : at + 37] for at in range(0, len(data), 37)]) == whole
    for coding in wire.CODINGS:
        read_reply("chat", [data], coding)


def body(data):
    for api in APIS:
        try:
            prompt = PROMPTS[api.name].read(data)
            request = read_request({}, "s" if len(data) % 3 == 0 else None, prompt)
            attempt = asyncio.run(TRACKER.begin(request))
        except Unreadable:
            continue
        if attempt.session:
            for composer in COMPOSERS:
                composer.headers(attempt.session, attempt.call, request)
        answer = read_reply("chat", wire.events("chat", SAID)) if len(data) % 5 else Reply(Outcome.FAILED)
        TRACKER.finish(attempt, answer, TRACKER.clock(), None)
        if attempt.session:
            session_format.load_session(session_format.dump_session(attempt.session))


def event(data):
    with contextlib.suppress(Refusal):
        asyncio.run(declare(data, None, TRACKER))
    for agent in ("codex", "qwen"):
        with contextlib.suppress(Refusal):
            asyncio.run(HOOKS.take(agent, data, None))


def leg(data):
    LOOP.run_until_complete(check_leg(data))


def seeds(target):
    if target is leg:
        return SEEDS
    if target is reply:
        streams = [
            b"".join(wire.reply_chunks(api, SAID, stream)) for api in wire.APIS for stream in (True, False)
        ]
        return streams + [pack(streams[0]) for pack in wire.CODINGS.values()]
    if target is body:
        histories = (HISTORY[:1], HISTORY[:3], HISTORY * 4)
        documents = [
            wire.request(api, each, "Be brief.", ["bash"][: len(each) - 1])
            for api in wire.APIS
            for each in histories
        ]
    else:
        members = {"session_id": "s", "duration_ms": 1.5}
        documents = [
            {"event": name, "call_id": "a", "name": "bash", **members}
            for name in ("session_start", "tool_start", "tool_end")
        ]
        documents += [
            {"hook_event_name": name, "tool_use_id": "a", **members}
            for name in ("SessionStart", "PreToolUse", "Stop")
        ]
    return [json.dumps(document).encode() for document in documents]


if __name__ == "__main__":
    chosen = {"reply": reply, "body": body, "event": event, "leg": leg}[sys.argv[1]]
    corpus = Path(tempfile.mkdtemp())
    for number, seed in enumerate(seeds(chosen)):
        (corpus / str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], str(corpus), f"-artifact_prefix={corpus}/", *sys.argv[2:]], chosen)
    atheris.Fuzz()
