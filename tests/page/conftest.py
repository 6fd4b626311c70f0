"""The page, in real Chromium."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from yarl import URL

playwright = pytest.importorskip("playwright.async_api", reason="needs the `agents` extra")
playwright.expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def chromium_url(tmp_path_factory):
    """One browser serves all tests. It is a server, because each test has an event loop of its own."""
    if not (path := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    config = tmp_path_factory.mktemp("chromium") / "launch.json"
    config.write_text(json.dumps({"executablePath": path, "host": "127.0.0.1"}))
    command = [
        sys.executable,
        "-m",
        "playwright",
        "launch-server",
        "--browser=chromium",
        f"--config={config}",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as server:
        yield server.stdout.readline().strip()
        os.killpg(server.pid, signal.SIGINT)
        server.stdout.read()  # it ends when the browser has gone


@pytest.fixture
async def visit(stack, chromium_url):
    """Opens the page. No script may fail, break the content policy, or ask another origin for anything."""
    driver = await stack.enter_async_context(playwright.async_playwright())
    browser = await driver.chromium.connect(chromium_url)
    troubles = []

    async def open_page(url, fragment="", width=1360, **options):
        page = await browser.new_page(viewport={"width": width, "height": 800}, **options)
        page.on("pageerror", troubles.append)
        page.on("console", lambda said: said.text.startswith("Failed to load") or troubles.append(said.text))
        page.on("request", lambda sent: URL(sent.url).port == URL(url).port or troubles.append(sent.url))
        await page.goto(f"{url}/agenthint{fragment}", wait_until="commit")
        return page

    yield open_page
    await browser.close()
    assert troubles == []


@pytest.fixture
async def page(world, visit):
    page = await visit(world.url)
    await playwright.expect(page.locator("#verdict")).to_have_text("Waiting for a call")
    return page


class Link:
    """A network path to a server, which a test can slow down, freeze or lead elsewhere."""

    def __init__(self, target):
        self.target, self.delay_s, self.flowing, self._writers = target, 0, asyncio.Event(), []
        self.flowing.set()

    def lead_to(self, target):
        self.target = target
        for writer in self._writers:
            writer.close()

    async def carry(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", URL(self.target).port)
            self._writers += [writer, far_writer]
            await asyncio.gather(self._pipe(reader, far_writer, self.delay_s), self._pipe(far_reader, writer))

    async def _pipe(self, reader, writer, delay_s=0):
        with contextlib.closing(writer):
            while data := await reader.read(65536):
                await asyncio.sleep(delay_s)
                await self.flowing.wait()
                writer.write(data)


@pytest.fixture
async def link_to(stack):
    async def open_link(target):
        link = Link(target)
        server = await asyncio.start_server(link.carry, "127.0.0.1", 0)
        stack.callback(server.close)
        stack.callback(link.lead_to, target)
        link.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        return link

    return open_link
