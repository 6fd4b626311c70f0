"""Each way to install gives a working product outside the checkout. These need a package index."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.processes import ROOT, free_port, server
from tests.support.world import World

pytestmark = pytest.mark.packaging
UV = [sys.executable, "-m", "uv", "--quiet"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([*UV, "build", "--wheel", "--out-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def with_pip(source, folder):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", source], check=True)


def with_uv_tool(source, folder):
    places = {"UV_TOOL_DIR": str(folder), "UV_TOOL_BIN_DIR": str(folder / "bin")}
    subprocess.run(
        [*UV, "tool", "install", "--python", sys.executable, source], env=os.environ | places, check=True
    )


@pytest.mark.parametrize("install", [with_pip, with_uv_tool])
@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_demo_serve_setup_and_the_page_work(install, source, wheel, tmp_path, provider, http):
    await asyncio.to_thread(
        install, wheel if source == "wheel" else f"git+{ROOT.as_uri()}", tmp_path / "installed"
    )
    program, port = tmp_path / "installed/bin/agenthint-proxy", free_port()

    def output(*arguments):
        return subprocess.run(
            [program, *arguments], cwd=tmp_path, capture_output=True, text=True, check=True
        ).stdout

    assert "user_waiting" in output("demo", "--agents", "0")
    plugin = Path(next(line for line in output("setup", "pi").splitlines() if "pi.js" in line).strip(' "'))
    assert plugin.is_relative_to(tmp_path)
    assert output("setup", "pi", "--plugin").endswith(plugin.read_text().partition('.js";\n')[2])
    with server([program, "serve", "--upstream", provider.url, "--port", port], port):
        world = World(f"http://127.0.0.1:{port}", provider, http)
        assert (await world.talk().work(1)).counters == (2, 0)
        async with http.get(f"{world.url}/agenthint/ui") as response:
            assert "<title>agenthint-proxy</title>" in await response.text()
        async with http.get(f"{world.url}/agenthint/ui/main.js") as response:
            assert (response.status, response.content_type) == (200, "text/javascript")
