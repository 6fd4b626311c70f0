"""The deployment of docker/compose.replicas.yaml, as processes on loopback, before mock model servers.

The real nginx, Valkey, vllm-router and Prometheus get the shipped files. Only addresses, paths and
Prometheus's times are replaced.
"""

import asyncio
import contextlib
import json
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import yaml
from aiohttp.test_utils import TestServer

from benchmarks.mock_cluster import until_every_backend_has_joined
from benchmarks.processes import PROXY, ROOT, free_port, peer, server

PROGRAMS = ("nginx", "valkey-server", "vllm-router", "prometheus")
DOCKER = ROOT / "docker"
SERVICES = yaml.safe_load((DOCKER / "compose.replicas.yaml").read_text())["services"]
TOKENS = {"AGENTHINT_READ_TOKEN": "for-reading", "AGENTHINT_EVENTS_TOKEN": "for-events"}
ADDRESSES = ("balancer:8787", "valkey:6379", "router:30000", "scheduler-1:8787", "scheduler-2:8787")


@dataclass
class Deployment:
    url: str
    replicas: list
    """Their processes."""
    prometheus: str | None


class _Launcher:
    def __init__(self, stack):
        self.stack, self.folder = stack, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.ports = {address: free_port() for address in ADDRESSES}
        self.replica_ports = [free_port() for _ in range(SERVICES["agenthint-proxy"]["deploy"]["replicas"])]

    def local(self, text):
        for address, port in self.ports.items():
            text = text.replace(address, f"127.0.0.1:{port}")
        return text

    def file(self, name, text):
        (self.folder / name).write_text(self.local(text))
        return str(self.folder / name)

    async def run(self, argv, port, env=None):
        # In a thread, because the router does not listen until the servers on this loop have answered it.
        return await asyncio.to_thread(self.stack.enter_context, server(argv, port, env))

    def proxy(self, arguments, port, env):
        return self.run([*PROXY, *arguments, "--port", port], port, TOKENS | env | {"PYTHONPATH": str(ROOT)})

    async def schedulers(self, servers, schedule):
        for number, model_server in enumerate(servers, 1):
            name, listening = f"scheduler-{number}", TestServer(model_server.app())
            await self.stack.enter_async_context(listening)
            arguments = [word for word in SERVICES[name]["command"] if schedule or word != "--schedule"]
            upstream = {"AGENTHINT_UPSTREAM": f"http://127.0.0.1:{listening.port}"}
            await self.proxy(arguments, self.ports[f"{name}:8787"], upstream)

    async def router(self, http):
        port, command = self.ports["router:30000"], self.local(SERVICES["router"]["command"]).split()
        own = ["--host", "127.0.0.1", "--port", port, "--prometheus-port", free_port()]
        await self.run([peer("vllm-router"), *command, *own], port)
        await until_every_backend_has_joined(http, f"http://127.0.0.1:{port}", 2)

    async def replicas(self, changes):
        port, (program, *options) = self.ports["valkey:6379"], SERVICES["valkey"]["command"]
        await self.run([peer(program), *options, "--bind", "127.0.0.1", "--port", port], port)
        config = json.loads((DOCKER / "team/proxy.json").read_text()) | changes
        env = {
            "AGENTHINT_CONFIG": self.file("proxy.json", json.dumps(config)),
            "AGENTHINT_STATE_URL": self.local(
                SERVICES["agenthint-proxy"]["environment"]["AGENTHINT_STATE_URL"]
            ),
        }
        return await asyncio.gather(*[self.proxy(["serve"], port, env) for port in self.replica_ports])

    async def balancer(self):
        port, text = self.ports["balancer:8787"], (DOCKER / "team/nginx.conf").read_text()
        replicas = "".join(f"server 127.0.0.1:{each};" for each in self.replica_ports)
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        paths = "".join(f"{kind}_temp_path {self.folder};" for kind in kinds)
        text = text.replace("server agenthint-proxy:8787;", replicas).replace("http {", "http {" + paths)
        config = self.file("nginx.conf", text.replace("listen 8787", "listen balancer:8787"))
        # A user namespace has no other user for its workers.
        settings = f"daemon off; master_process off; user root; pid {self.folder}/nginx.pid;"
        await self.run([peer("nginx"), "-e", "stderr", "-c", config, "-g", settings], port)
        return f"http://127.0.0.1:{port}"

    async def prometheus(self):
        config, port = yaml.safe_load((DOCKER / "team/prometheus.yaml").read_text()), free_port()
        rules = re.sub(r"for: \w+", "for: 0s", (DOCKER / "alerts.yaml").read_text())
        config["global"] = dict.fromkeys(config["global"], "1s")
        config["rule_files"] = [self.file("alerts.yaml", rules)]
        for job in config["scrape_configs"]:
            job["authorization"]["credentials_file"] = self.file("token", TOKENS["AGENTHINT_READ_TOKEN"])
            if job.pop("dns_sd_configs", None):
                job["static_configs"] = [{"targets": [f"127.0.0.1:{each}" for each in self.replica_ports]}]
        flags = ["--config.file", self.file("prometheus.yaml", json.dumps(config))]
        flags += ["--storage.tsdb.path", self.folder / "series", "--web.listen-address", f"127.0.0.1:{port}"]
        await self.run([peer("prometheus"), *flags], port)
        return f"http://127.0.0.1:{port}"


@contextlib.asynccontextmanager
async def deployed(http, servers, schedule=True, monitored=True, **changes):
    """`servers` are two `ModelServer`s, and `changes` replace keys of the replicas' configuration."""
    async with contextlib.AsyncExitStack() as stack:
        launcher = _Launcher(stack)
        prometheus = await launcher.prometheus() if monitored else None  # first, as it waits 5 s to scrape
        await launcher.schedulers(servers, schedule)
        await launcher.router(http)
        replicas = await launcher.replicas(changes)
        yield Deployment(await launcher.balancer(), replicas, prometheus)
