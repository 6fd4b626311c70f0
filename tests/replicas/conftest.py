import itertools
import shutil
import signal
import subprocess

import pytest
import valkey

from agenthint_proxy.store.valkey import link
from benchmarks.processes import ROOT, free_port
from tests.support.world import World, until


class Server:
    """A real Valkey or Redis, which a test may stop, freeze or empty."""

    def __init__(self, name, folder):
        program = f"{name}-server"
        self.program = shutil.which(program, path=ROOT / f".peers/{name}/bin") or shutil.which(program)
        if not self.program:
            pytest.skip(f"{name}-server is not installed; .ci/run installs it")
        self.port, self.folder = free_port(), folder
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = valkey.Valkey(port=self.port, host="127.0.0.1")

    async def start(self, *options):
        argv = [self.program, "--bind", "127.0.0.1", "--port", self.port, "--save", "", "--dir", self.folder]
        self.process = subprocess.Popen(list(map(str, [*argv, *options])), stdout=subprocess.PIPE)
        assert any(b"Ready to accept" in line for line in self.process.stdout)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


@pytest.fixture
async def server(request, stack, tmp_path):
    running = Server(getattr(request, "param", "valkey"), tmp_path)
    await running.start()
    stack.callback(running.kill)
    stack.callback(running.client.close)
    return running


@pytest.fixture
def patient(monkeypatch):
    """On a busy machine a healthy server may not be run for 50 ms, and would count as down."""
    monkeypatch.setattr(link, "PATIENCE_TICKS", 1000)


class Fleet(World):
    """Each request goes to the next replica, as behind a round robin."""

    def __init__(self, replicas):
        first = replicas[0]
        super().__init__(None, first.provider, first.http, clock=first.clock)
        self.replicas, self._turns = replicas, itertools.count()

    @property
    def url(self):
        return self.replicas[next(self._turns) % len(self.replicas)].url

    @url.setter
    def url(self, _):
        pass

    def wait(self, ms):
        self.clock.now += ms

    async def stores(self):
        return [(await replica.get())["store"] for replica in self.replicas]

    async def joined(self):
        async def all_are_in():
            return all(store["ok"] and not store["restoring"] for store in await self.stores())

        await until(all_are_in)
        return self


@pytest.fixture
def start_fleet(server, start):
    async def start_replicas(count=3, **config):
        return await Fleet([await start(stateUrl=server.url, **config) for _ in range(count)]).joined()

    return start_replicas


@pytest.fixture
async def fleet(start_fleet):
    return await start_fleet()
