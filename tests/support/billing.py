"""A tool loop whose replies carry the counts that a test gives them."""

import json

from aiohttp import web

from tests.support import wire
from tests.support.direct import Direct
from tests.support.wire import Result, User, calls


def openai(tokens, cached, total=None, output=10):
    details = None if cached is None else {"cached_tokens": cached}
    counts = {"prompt_tokens": tokens, "completion_tokens": output, "prompt_tokens_details": details}
    return counts | {"total_tokens": total or tokens + output}


def anthropic(tokens, cached, written=None, output=10):
    counts = {"cache_read_input_tokens": cached, "cache_creation_input_tokens": written}
    return {"input_tokens": tokens, "output_tokens": output, **counts}


class Agent:
    def __init__(self, world, session_id="s", headers=None, **options):
        headers = {"X-Agent-Session": session_id, **(headers or {})}
        self.talk = world.talk(headers=headers, history=[User("Find the bug in the parser.")], **options)

    async def call(self, usage, tokens=0, said=None, reply=None, **extra):
        """Its last message is padded until the request has four bytes a token. Direct returns the record."""
        talk, said = self.talk, said or calls()
        missing = 4 * tokens - len(json.dumps(talk.body(**extra)))
        last = talk.history.pop()
        text = last.text + " and" * (missing // 4)
        talk.history.append(User(text) if isinstance(last, User) else Result(last.call_id, text))
        reply = wire.whole_reply(talk.api, said) | {"usage": usage, **(reply or {})}

        async def answer(request):
            return web.json_response(reply)

        is_direct = isinstance(talk.world, Direct)
        await talk.world.send(
            talk.body(**extra), reply if is_direct else answer, wire.PATHS[talk.api], talk.headers
        )
        talk.history += [said, *[Result(tool.id) for tool in said.tools]]
        return talk.world.ended_calls[-1] if is_direct else None
