"""What `run` costs: the delay of an agent's first call, and the CPU of a call beside one through `serve`.

    python -m benchmarks.run_cost [--rounds N] [AGENT...]

Linux only. Rounds are interleaved and medians are shown. Agents that are not installed are left out.
"""

import argparse
import asyncio
import contextlib
import json
import os
import shutil
import signal
import ssl
import tempfile
import time
from pathlib import Path
from statistics import median

import aiohttp
import psutil
import trustme

from benchmarks import rig
from benchmarks.performance import agent_traffic
from benchmarks.processes import PROXY, ROOT, isolate
from tests.real.conftest import PATH, QUIET
from tests.support.provider import Provider


def agents(url):
    """For each, the arguments and the files that lead it to `url`."""
    codex = f'{{name="m", base_url="{url}/v1", env_key="OPENAI_API_KEY"}}'
    pi = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": "dummy", "models": [{"id": "m"}]}
    opencode = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{url}/v1"}, "models": {"m": {}}}
    return {
        "claude": (["-p"], {}),
        "codex": (
            ["exec", "--skip-git-repo-check", "-c", "model_provider=m", "-c", f"model_providers.m={codex}"],
            {},
        ),
        "pi": (["-p", "--model", "m/m"], {".pi/agent/models.json": {"providers": {"m": pi}}}),
        "opencode": (["run", "-m", "m/m"], {"opencode.json": {"provider": {"m": opencode}}}),
        "qwen": (["--auth-type", "openai", "--model", "m"], {}),
    }


@contextlib.asynccontextmanager
async def started(argv, home, variables, **pipes):
    environment = {"PATH": PATH, "HOME": home, "TMPDIR": home, "PYTHONPATH": str(ROOT), **QUIET, **variables}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.DEVNULL) | pipes
    process = await asyncio.create_subprocess_exec(
        *argv, env=environment, cwd=home, start_new_session=True, **pipes
    )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


async def seconds_to_first_call(argv, home, variables, provider):
    """On the clock, and of the first process's own CPU."""
    provider.received.clear()
    began = time.perf_counter()
    async with started(argv, home, variables) as process, asyncio.timeout(60):
        while not any(each.method == "POST" for each in provider.received):
            provider.arrived.clear()
            await provider.arrived.wait()
        return time.perf_counter() - began, sum(psutil.Process(process.pid).cpu_times()[:2])


async def start_up(tls, ca_file, rounds, programs):
    rows = []
    async with Provider().serving(tls=tls) as provider:
        variables = {"OPENAI_BASE_URL": f"{provider.url}/v1", "ANTHROPIC_BASE_URL": provider.url}
        variables |= dict.fromkeys(("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE"), ca_file)
        for program, (arguments, files) in agents(provider.url).items():
            if not shutil.which(program, path=PATH) or (programs and program not in programs):
                continue
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
                for name, content in files.items():
                    (file := Path(home, name)).parent.mkdir(parents=True, exist_ok=True)
                    file.write_text(json.dumps(content))
                ways = [[*before, program, *arguments, "Hello"] for before in ([], [*PROXY, "run", "--"])]
                _, *pairs = [  # the first round fills the agent's caches
                    [await seconds_to_first_call(way, home, variables, provider) for way in ways]
                    for _ in range(rounds + 1)
                ]
            columns = [(alone, wrapped, wrapped - alone, own) for (alone, _), (wrapped, own) in pairs]
            rows.append([program, *map(median, zip(*columns, strict=True))])
    headings = ["Agent", "Alone", "Under `run`", "Added", "CPU of `run`, beside the agent's"]
    rig.print_table("Seconds to the first model call, over HTTPS", headings, rows)


async def cpu_under_run(upstream, ca_file):
    """The command only says what it was given. The calls are made from here, as it would make them."""
    argv = [*PROXY, "run", "--", "sh", "-c", "echo $HTTPS_PROXY $SSL_CERT_FILE; exec sleep 600"]
    variables = {"OPENAI_BASE_URL": f"{upstream}/v1", "SSL_CERT_FILE": ca_file}
    with tempfile.TemporaryDirectory() as home:
        async with started(argv, home, variables, stdout=asyncio.subprocess.PIPE) as process:
            proxy, bundle = (await process.stdout.readline()).decode().split()
            connector = aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context(cafile=bundle))
            async with aiohttp.ClientSession(connector=connector, proxy=proxy) as http:
                return await agent_traffic(http, rig.Running(upstream, psutil.Process(process.pid)))


async def cpu(certificate, ca_file, rounds):
    samples = []
    with rig.provider() as plain, rig.provider(certificate) as secure:
        for _ in range(rounds):
            with rig.proxy(rig.OURS, plain) as serving:
                async with rig.client() as http:
                    served = await agent_traffic(http, serving)
            samples.append(
                [served, await cpu_under_run(plain, ca_file), await cpu_under_run(secure, ca_file)]
            )
    medians = [median(each) for each in zip(*samples, strict=True)]
    names = ["`serve`, no TLS", "`run`, no TLS", "`run`, TLS on both sides"]
    rows = [[name, value, value / medians[0]] for name, value in zip(names, medians, strict=True)]
    rig.print_table("CPU for a call of 220 KB with 200 events", ["Path", "ms", "Times `serve`"], rows)


async def measure(rounds, programs):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (issued := authority.issue_cert("127.0.0.1")).configure_cert(tls)
    with (
        authority.cert_pem.tempfile() as ca_file,
        issued.private_key_and_cert_chain_pem.tempfile() as certificate,
    ):
        await start_up(tls, ca_file, rounds, programs)
        if not programs:
            await cpu(certificate, ca_file, rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("programs", nargs="*", metavar="AGENT", help="measure only the start of these")
    arguments = parser.parse_args()
    isolate()
    asyncio.run(measure(arguments.rounds, arguments.programs))
