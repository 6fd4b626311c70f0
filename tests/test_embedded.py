import asyncio
import json
import subprocess
import sys

import openai
import pytest

import agenthint_proxy
from agenthint_proxy.demo.engine import Hardware
from agenthint_proxy.demo.server import Server
from benchmarks.processes import ROOT
from tests.support import wire
from tests.support.provider import streaming
from tests.support.wire import Said
from tests.support.world import World

TWO_AT_ONCE = """
import asyncio, gc, json, logging, os, signal, sys, tempfile, threading, urllib.request
import aiohttp, psutil, warnings
import agenthint_proxy

warnings.filterwarnings("ignore", ".*get_event_loop_policy", module="__main__")  # deprecated in 3.14

def host():
    process = psutil.Process()
    return {
        "threads": [thread.name for thread in threading.enumerate()],
        "files": process.num_fds(),
        "folders": os.listdir(tempfile.gettempdir()),
    }

def settings():
    return (
        dict(os.environ), gc.get_threshold(), gc.isenabled(), gc.get_freeze_count(), sys.getswitchinterval(),
        [signal.getsignal(number) for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGCHLD)],
        logging.root.level, list(logging.root.handlers), type(asyncio.get_event_loop_policy()),
    )

def body(text):
    return {"model": "m", "messages": [{"role": "user", "content": text}]}

async def in_async_code():
    asyncio.get_running_loop().slow_callback_duration = 60  # a busy machine would make it warn
    async with agenthint_proxy.start(sys.argv[1]) as proxy, aiohttp.ClientSession() as http:
        url = proxy.base_url_for(session_id="async") + "/chat/completions"
        async with http.post(url, json=body("a")) as reply:
            await reply.read()
        assert settings() == before[1]
        return [call["session_id"] for call in proxy.calls()]

before = host(), settings()
with agenthint_proxy.start(sys.argv[1], log_level="error", router="vllm-router") as proxy:
    url = proxy.base_url_for(session_id="sync") + "/chat/completions"
    urllib.request.urlopen(url, json.dumps(body("s")).encode()).close()
    seen = asyncio.run(in_async_code()), [call["session_id"] for call in proxy.calls()]
    try:
        agenthint_proxy.start(sys.argv[1], port=int(proxy.url.rpartition(":")[2]))
    except agenthint_proxy.ConfigError as error:
        print(error)
assert (host(), settings()) == before, (host(), before[0])
assert seen == (["async"], ["sync"]), seen
"""

FORKED = """
import http.client, json, multiprocessing, os, socket, sys, warnings
import agenthint_proxy

warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
socket.setdefaulttimeout(20)

def call(connection=None, session_id=None):
    connection = connection or http.client.HTTPConnection("127.0.0.1", port)
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hello"}]})
    path = proxy.base_url_for(session_id=session_id).removeprefix(proxy.url)
    try:
        connection.request("POST", path + "/chat/completions", body)
        with connection.getresponse() as reply:
            return reply.read() and reply.status
    except ConnectionError:
        return "refused"

def raises(name, *arguments):
    try:
        getattr(proxy, name)(*arguments)
    except RuntimeError as error:
        return "forked" in str(error)

def ask(function, *arguments):
    return pool.apply_async(function, arguments).get(30)

with agenthint_proxy.start(sys.argv[1]) as proxy:
    port = int(proxy.url.rpartition(":")[2])
    kept = http.client.HTTPConnection("127.0.0.1", port)
    assert call(kept) == 200
    if not os.fork():
        sys.exit()
    assert os.wait()[1] == 0
    assert os.path.exists(proxy.status()["store"]["path"])

    pool = multiprocessing.get_context("fork").Pool(2)
    assert ask(call, None, "from-a-worker") == 200
    assert len(list(proxy.calls("from-a-worker"))) == 1
    for method in (["event", "session_end"], ["status"], ["calls"], ["close"]):
        assert ask(raises, *method), method
assert kept.sock.recv(1) == b""
assert ask(call) == "refused"
pool.terminate()
"""


async def python(*arguments):
    result = await asyncio.to_thread(
        subprocess.run, [sys.executable, *arguments], capture_output=True, text=True, timeout=120
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


async def test_two_proxies_run_at_once_from_sync_and_async_code_and_leave_nothing(
    provider, monkeypatch, tmp_path
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    upstream = f"http://localhost:{provider.port}/v1"  # a name, so that the resolver's thread is used
    assert "already in use" in await python("-X", "dev", "-c", TWO_AT_ONCE, upstream)
    assert provider.received[-1].target == "/finish_session?session_id=sync"


async def test_forked_workers_use_its_url_keep_none_of_its_sockets_and_are_refused_its_methods(provider):
    await python("-c", FORKED, provider.url)
    assert len(provider.received) == 2


async def test_importing_the_package_or_the_hook_command_loads_no_server():
    loaded = await python("-c", "import sys, agenthint_proxy.cli.event; print(*sys.modules)")
    assert not {"asyncio", "aiohttp", "pydantic"} & set(loaded.split())
    assert all(getattr(agenthint_proxy, name) for name in agenthint_proxy.__all__)


async def test_a_client_events_status_and_calls_need_no_token(provider, monkeypatch):
    monkeypatch.setenv("AGENTHINT_CONTROL_TOKEN", "for the port only")
    monkeypatch.setenv("AGENTHINT_PORT", "for serve only")
    async with agenthint_proxy.start(upstream=f"{provider.url}/v1", attended=False) as proxy:
        for url in (proxy.base_url, proxy.base_url_for(session_id="run/42?")):
            async with openai.AsyncOpenAI(base_url=url, api_key="key") as client:
                await client.chat.completions.create(model="m", messages=[{"role": "user", "content": url}])
        assert [each.level for each in provider.received] == [1, 1]
        assert proxy.event("session_end", session_id="run/42?") == {
            "session_id": "run/42?",
            "state": "finalize",
        }
        assert [call["session_id"] for call in proxy.calls()] == [each.id for each in provider.received]
        assert [call["hint"] for call in proxy.calls("run/42?")] == [provider.received[1].hint]
        assert json.loads(json.dumps(status := proxy.status())) == status
        assert status["injected"] == 2

        with pytest.raises(LookupError, match="no session"):
            proxy.event("turn_end", session_id="another")
        with pytest.raises(ValueError, match="only these members"):
            proxy.event("turn_end", session="run/42?")
    proxy.close()
    with pytest.raises(RuntimeError, match="closed"):
        proxy.status()


async def test_keywords_beat_the_file_and_a_state_folder_outlasts_the_proxy(
    provider, http, config_file, tmp_path
):
    keys = {
        "config": config_file({"cacheTtlS": 5, "router": "vllm"}),
        "upstreams": {"my_pool": {"url": provider.url, "router_headers": {"session": "x-pin"}}},
        "cache_ttl_s": 77,
        "state_dir": tmp_path / "kept",
    }
    for calls in (1, 2):
        async with agenthint_proxy.start(**keys) as proxy:
            assert proxy.base_url == f"{proxy.url}/u/my_pool/v1"
            sent = await World(proxy.base_url, provider, http).send(path="/chat/completions")
            assert (sent.headers["x-pin"], sent.hint["cache_control"][0]["ttl_s"]) == (sent.id, 77)
            assert len(list(proxy.calls())) == calls


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"upstream": None}, "no upstream"),
        ({"cache_ttl": 5}, "cache_ttl: unknown key, did you mean cache_ttl_s?"),
        ({"limits": {"max_sessions": 0}}, "limits.max_sessions: must be greater"),
        ({"upstreams": {"a": "http://localhost:1"}}, "upstreams.a: must be a dict"),
    ],
)
def test_a_bad_keyword_is_named_as_it_is_spelt_in_python(keys, message):
    with pytest.raises(agenthint_proxy.ConfigError, match=message):
        agenthint_proxy.start(**{"upstream": "http://localhost:1"} | keys)


async def test_closing_lets_an_open_call_finish_and_the_host_s_loop_run(provider, http):
    events, gate = wire.events("chat", Said("Hello.")), asyncio.Event()
    provider.answers.append(streaming(events[0], gate, *events[1:]))
    proxy = agenthint_proxy.start(provider.url)
    async with World(proxy.url, provider, http).post() as response:
        closing = asyncio.create_task(proxy.aclose())
        await asyncio.sleep(0)  # for it to begin
        gate.set()
        assert await response.read() == b"".join(events)
    await closing


async def test_the_example_schedules_token_ids_and_prints_a_table_of_its_calls():
    async with Server(Hardware(cache_tokens=1000, step_ms=0.1)).serving() as url:
        _, head, *lines = (await python(ROOT / "examples/rollouts.py", url, "m", "5")).splitlines()
    rows = [dict(zip(head.split(), line.split(), strict=True)) for line in lines]
    assert sorted((row["session_id"], row["call_index"], row["outcome"]) for row in rows) == [
        (f"rollout-{number}", index, "complete") for number in range(5) for index in "123456"
    ]
    assert all(sum(int(row[name]) for row in rows) for name in ("held_ms", "tokens.cached"))
