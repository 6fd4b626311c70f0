"""Ordinary programs and tools under `run`, over real sockets."""

import asyncio
import json
import os
import shutil
import signal
import ssl
import subprocess
import sys

import psutil
import pytest
from aiohttp import web

from tests.real.conftest import PATH
from tests.support.network import Network, key_of
from tests.support.provider import Provider
from tests.support.world import COMMAND, until

BOTH_SDKS = """
import anthropic, openai
asked = {"model": "m", "max_tokens": 99, "messages": [{"role": "user", "content": "Hi"}], "stream": True}
list(openai.OpenAI().chat.completions.create(**asked))
list(anthropic.Anthropic().messages.create(**asked))
"""
BOTH_IN_NODE = """
const { OPENAI_BASE_URL, OPENAI_API_KEY, ANTHROPIC_BASE_URL, ANTHROPIC_API_KEY } = process.env;
const body = JSON.stringify({ model: "m", max_tokens: 99, messages: [{ role: "user", content: "Hi" }] });
const post = async (url, headers) => (await fetch(url, { method: "POST", headers, body })).json();
post(`${OPENAI_BASE_URL}/chat/completions`, { authorization: `Bearer ${OPENAI_API_KEY}` })
  .then(() => post(`${ANTHROPIC_BASE_URL}/v1/messages`, { "x-api-key": ANTHROPIC_API_KEY }));
"""
BODY = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hi"}]})
CURL = f"curl -sSf -d '{BODY}' $OPENAI_BASE_URL/chat/completions"


@pytest.fixture
def run(tmp_path):
    async def run_in_a_clean_environment(*words, **variables):
        (tmp_path / "tmp").mkdir(exist_ok=True)
        kept = {"PATH": PATH, "PYTHONPATH": os.environ.get("PYTHONPATH", os.getcwd())}
        done = await asyncio.to_thread(
            subprocess.run,
            [*COMMAND, "run", *words],
            env={"HOME": str(tmp_path), "TMPDIR": str(tmp_path / "tmp"), **kept, **variables},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.returncode == 0, done.stderr
        return done

    return run_in_a_clean_environment


@pytest.fixture
async def network(stack, tmp_path):
    return await Network.open(stack, tmp_path, is_secure=True)


def needs(*programs):
    if not all(shutil.which(each, path=PATH) for each in programs):
        pytest.skip(f"needs {', '.join(programs)}")


def two_providers(network):
    urls = {"OPENAI_BASE_URL": f"{network.a.url}/v1", "ANTHROPIC_BASE_URL": network.b.url}
    trust = dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), network.ca_file)
    return {"OPENAI_API_KEY": "A", "ANTHROPIC_API_KEY": "B", **urls, **trust}


def told(provider):
    return [(each.target, key_of(each), bool(each.hint)) for each in provider.received]


@pytest.mark.parametrize(
    "words", [(sys.executable, "-c", BOTH_SDKS), ("node", "-e", BOTH_IN_NODE)], ids=["python", "node"]
)
async def test_a_program_with_both_sdks_keeps_both_providers(run, network, provider, tmp_path, words):
    needs(words[0])
    await run("--api", "both", "--", *words, **two_providers(network))
    assert told(network.a) == [("/v1/chat/completions", "A", True)]
    done = await run("--upstream", f"{provider.url}/v1", "--", *words, **two_providers(network))
    assert (told(provider), "is withheld" in done.stderr) == ([("/v1/chat/completions", "none", True)], True)
    assert (told(network.b), len(network.a.received)) == ([("/v1/messages", "B", True)] * 2, 1)
    assert list(tmp_path.glob("tmp/agenthint*")) == []


@pytest.mark.parametrize("exempt", [False, True])
async def test_the_companys_proxy_is_used_or_passed_by_as_it_would_be(run, network, exempt):
    host = f"localhost:{network.a.port}" if exempt else "api.openai.com"
    variables = {"https_proxy": network.proxy_url, "no_proxy": "localhost", "SSL_CERT_FILE": network.ca_file}
    await run("sh", "-c", CURL, OPENAI_BASE_URL=f"https://{host}/v1", **variables)
    [call] = network.a.received
    assert (call.headers["Host"], call.counters, "Proxy-Authorization" in call.headers) == (
        host,
        (1, 0),
        False,
    )
    assert set(network.proxied) == (set() if exempt else {("api.openai.com", 443)})


async def test_tools_reach_other_hosts_unread_with_a_ca_of_their_own(run, network, provider):
    needs("git", "curl", "npm")

    async def as_any_registry(request):
        if request.path.endswith("/info/refs"):
            return web.Response(text=f"{'1' * 40}\trefs/heads/main\n")
        return web.json_response({}) if "ping" in request.path else web.Response(status=404)

    network.b.default = lambda _: as_any_registry
    url, ca = network.b.url, network.ca_file
    script = f"""set -e
        git -c http.sslCAInfo={ca} ls-remote {url}/repo.git
        npm ping --cafile {ca} --registry {url} --no-update-notifier
        curl -sSf -H 'Host: virtual' {provider.url}/page
        curl -sSf -d '{{}}' {provider.url}/messages
        curl -s http://127.0.0.1:1/ || echo no server
        curl -sv --cacert {ca} {url}/ 2>&1 | grep issuer"""
    done = await run("sh", "-c", script)
    assert ["refs/heads/main" in done.stdout, "no server" in done.stdout, "trustme" in done.stdout] == [
        True
    ] * 3
    assert (provider.received[0].headers["Host"], provider.received[1].target) == ("virtual", "/messages")
    assert f"--model-host: 127.0.0.1:{network.b.port}" in done.stderr


async def test_a_host_is_read_once_it_is_named(run, network):
    script = f"curl -sSf -d '{BODY}' {network.a.url}/v1/chat/completions"
    await run("--model-host", network.a.url, "sh", "-c", f"{script}", SSL_CERT_FILE=network.ca_file)
    assert network.a.received[0].counters == (1, 0)


async def test_a_client_that_refuses_our_certificate_gets_a_tunnel_on_its_next_try(run, network):
    pinned = f"{CURL} --cacert {network.ca_file}"
    done = await run("sh", "-c", f"{pinned} || {pinned}", **two_providers(network))
    assert (told(network.a)[0][2], "did not accept the certificate" in done.stderr) == (False, True)


async def test_a_node_client_that_refuses_it_is_noticed_although_another_client_did_not(
    run, network, tmp_path
):
    needs("node")
    (tmp_path / "pinned.js").write_text(f"""
const {{ port, username, password }} = new URL(process.env.HTTPS_PROXY);
const login = btoa(`${{username}}:${{password}}`);
const headers = {{ "proxy-authorization": `Basic ${{login}}`, "user-agent": "mine" }};
const [host, ca] = ["127.0.0.1", require("fs").readFileSync("{network.ca_file}")];
require("http").request({{ host, port, headers, method: "CONNECT", path: "127.0.0.1:{network.a.port}" }})
  .on("connect", (_, socket) => require("tls").connect({{ socket, host, ca }}, () => process.exit(0)))
  .end();""")
    await run("sh", "-c", f"{CURL}; node pinned.js || node pinned.js", **two_providers(network))


async def test_a_library_with_its_own_cas_is_not_made_to_fail(run, network):
    pytest.importorskip("requests")
    call = f"import requests; requests.post('{network.a.url}/v1/chat/completions', '{BODY}', verify=%r)"
    done = await run(sys.executable, "-c", call % network.ca_file, **two_providers(network))
    await run(sys.executable, "-c", call % True, **two_providers(network), REQUESTS_CA_BUNDLE=network.ca_file)
    assert ([hinted for *_, hinted in told(network.a)], "REQUESTS_CA_BUNDLE" in done.stderr) == (
        [False, True],
        True,
    )


@pytest.mark.parametrize("mode", [ssl.CERT_REQUIRED, ssl.CERT_OPTIONAL], ids=["required", "as-nginx-asks"])
async def test_a_provider_that_asks_for_a_client_certificate_gets_it(run, network, tmp_path, mode):
    async def name_the_client(request):
        return web.Response(text=str(request.get_extra_info("peercert")))

    network.authority.configure_trust(network.tls)
    network.tls.verify_mode, network.a.default = mode, lambda _: name_the_client
    network.authority.issue_cert("me").private_key_and_cert_chain_pem.write_to_path(tmp_path / "me.pem")
    done = await run("sh", "-c", f"{CURL} --cert me.pem", **two_providers(network))
    assert ("'me'" in done.stdout, "asks for a client certificate" in done.stderr) == (True, True)


async def test_an_agents_tools_reach_a_model_host_with_a_ca_of_their_own(run, network, tmp_path):
    needs("git")
    listing = web.Response(text=f"{'1' * 40}\trefs/heads/main\n")
    network.a.answers.append(lambda _: asyncio.sleep(0, listing))
    url, ca = network.a.url, network.ca_file
    trust = f"ssl.create_default_context(cafile='{ca}')"
    fetch = f"import ssl, urllib.request; urllib.request.urlopen('{url}', context={trust})"
    (agent := tmp_path / "opencode").write_text(
        f"""#!/bin/sh -e
        git -c http.sslCAInfo={ca} ls-remote {url}/repo.git
        {sys.executable} -c "{fetch}"
        curl -s -A another --cacert {ca} {url} || {CURL}"""
    )
    agent.chmod(0o755)
    await run(str(agent), **two_providers(network))
    assert network.a.received[-1].counters == (1, 0)


async def test_a_ca_in_a_dotenv_file_is_still_trusted(run, network, tmp_path):
    (tmp_path / ".env").write_text(f"SSL_CERT_FILE={network.ca_file}\n")
    as_dotenv_does = f': "${{SSL_CERT_FILE:=$(cut -d= -f2 .env)}}"; export SSL_CERT_FILE; {CURL}'
    done = await run("sh", "-c", as_dotenv_does, OPENAI_BASE_URL=f"{network.a.url}/v1")
    assert (len(network.a.received), "sets SSL_CERT_FILE itself" in done.stderr) == (1, True)


async def test_a_websocket_to_a_model_host_is_passed_on(run, stack, network):
    async def echo(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.send_str(await socket.receive_str())
        return socket

    network.a.default = lambda _: echo
    program = f"""
import aiohttp, asyncio
async def main():
    async with aiohttp.ClientSession(trust_env=True) as http:
        socket = await http.ws_connect("{network.a.url}/v1/responses")
        await socket.send_str("x" * 1_000_000)
        print(len(await socket.receive_str()))
asyncio.run(main())"""
    done = await run(sys.executable, "-c", program, **two_providers(network))
    assert (done.stdout, "over a WebSocket" in done.stderr) == ("1000000\n", True)


async def test_only_the_command_is_served(run, provider):
    tries = [
        f"curl -s -o /dev/null -w '%{{http_code}} %{{http_connect}},' {way} {provider.url}/v1/models"
        for way in ("-x $AGENTHINT_URL", "-px $AGENTHINT_URL", "-x $AGENTHINT_URL -U HTTP_PROXY:guess")
    ]
    done = await run("sh", "-c", f"{'; '.join(tries)}; true", OPENAI_BASE_URL=f"{provider.url}/v1")
    assert (done.stdout, provider.received) == ("407 000,000 407,407 000,", [])


async def test_a_browser_of_the_commands_is_served_without_a_password(run, provider):
    await run("sh", "-c", f"curl -sSf -A Mozilla/5.0 -px $AGENTHINT_URL {provider.url}/page")
    outsider = f"curl -s -A Mozilla/5.0 -x $AGENTHINT_URL {provider.url}/other > got; touch done"
    await run("sh", "-c", f"(sh -c 'sleep 0.2; {outsider}' &); until [ -e done ]; do sleep 0.1; done")
    assert [each.target for each in provider.received] == ["/page"]


async def test_a_daemon_that_is_left_keeps_its_network_and_then_nothing_is_left(run, stack, tmp_path):
    provider = await stack.enter_async_context(Provider().serving())
    daemon = f"while [ ! -e go ]; do sleep 0.1; done; curl -s {provider.url}/later"
    stack.callback((tmp_path / "go").touch)
    done = await run("sh", "-c", f"({daemon}) >/dev/null 2>&1 &")
    successor = psutil.Process(int(done.stderr.partition("process ")[2].split()[0]))
    stack.callback(lambda: successor.is_running() and successor.send_signal(signal.SIGKILL))
    (tmp_path / "go").touch()
    await until(lambda: provider.received)
    await until(lambda: not list(tmp_path.glob("tmp/agenthint*")))


async def test_the_command_does_not_outlive_a_run_that_is_killed(stack, tmp_path):
    words = [*COMMAND, "run", "sh", "-c", "echo $$; exec sleep 60"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    running = stack.enter_context(subprocess.Popen(words, env=environment, stdout=subprocess.PIPE))
    stack.callback(running.kill)
    await asyncio.to_thread(running.stdout.readline)
    await until(lambda: len(psutil.Process(running.pid).children()) == 2)
    running.kill()
    await asyncio.wait_for(asyncio.to_thread(running.stdout.read), 30)
    await until(lambda: not list(tmp_path.glob("agenthint*")))


async def test_a_server_that_is_down_looks_so_to_the_command(run):
    program = """
import openai
try:
    openai.OpenAI(api_key="k", max_retries=0).chat.completions.create(model="m", messages=[])
except openai.APIConnectionError:
    print("falls back")"""
    done = await run(sys.executable, "-c", program, OPENAI_BASE_URL="http://127.0.0.1:1/v1")
    assert (done.stdout, "connection refused" in done.stderr) == ("falls back\n", True)


def test_a_temporary_folder_without_room_is_named_in_one_line():
    done = subprocess.run(
        ["sh", "-c", 'ulimit -f 1; exec "$@"', "-", *COMMAND, "run", "true"], capture_output=True
    )
    assert (done.returncode, b"set TMPDIR" in done.stderr, done.stderr.count(b"\n")) == (2, True, 1)


async def test_status_works_before_any_call_and_names_each_run(run, tmp_path):
    status = f"{' '.join(COMMAND)} status"
    done = await run(
        "sh", "-c", f"{status} && {' '.join(COMMAND)} run -- env -u AGENTHINT_URL {status}; true"
    )
    assert [f"run -- {program} in {tmp_path}" in done.stderr for program in ("sh", "env")] == [True, True]
    assert "upstream" in done.stdout
