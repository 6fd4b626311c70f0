"""The page, in real Chromium."""

import shutil

import pytest

from tests.support.wire import Said, Tool, calls

playwright = pytest.importorskip("playwright.async_api", reason="needs the `agents` extra")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
expect = playwright.expect

MARKUP = "<img src=x onerror=\"document.title='taken'\">"


@pytest.fixture
async def page(stack, world):
    driver = await stack.enter_async_context(playwright.async_playwright())
    browser = await driver.chromium.launch(executable_path=shutil.which("chromium"))
    stack.push_async_callback(browser.close)
    page, troubles = await browser.new_page(), []
    page.on("pageerror", troubles.append)
    page.on("console", lambda message: troubles.append(message.text))
    page.on("request", lambda request: request.url.startswith(world.url) or troubles.append(request.url))
    await page.goto(f"{world.url}/agenthint")
    yield page
    assert troubles == []


async def test_an_empty_page_says_what_to_do_and_then_follows_the_traffic(world, page):
    await expect(page.locator("#detail")).to_contain_text(f"export OPENAI_BASE_URL={world.url}/v1")
    talk = world.talk()
    await talk.ask("Fix it", calls(), takes_ms=2000)
    await world.event("human_wait_start", kind="approval")
    world.wait(3000)
    await world.event("human_wait_end")
    world.wait(1000)
    await talk.call(calls(), takes_ms=1000)
    talk.history = talk.history[3:]
    await talk.call(Said("Done.", output_tokens=None), takes_ms=1000)
    await expect(page.locator("#legend span")).to_have_text(["model 4.0 s", "tools 1.0 s", "person 3.0 s"])
    await expect(page.locator("#timeline [data-epoch='epoch 1']")).to_have_count(1)
    await expect(page.locator("tr.call td:nth-child(8)")).to_have_text(["not reported", "60%", "60%"])
    await page.locator("tr.call").last.click()
    await expect(page.locator("#detail pre")).to_contain_text('"call_index": 1')


async def test_markup_in_session_and_tool_names_stays_text(world, page):
    headers = {"X-Agent-Session": f"{MARKUP}/#?%", "X-Agent-Parent-Session": f"javascript:{MARKUP}"}
    await world.send()
    await expect(page.locator("#sessions a")).to_have_count(1)
    await world.send(answer=Said(tools=(Tool(MARKUP),)), headers=headers)
    await page.locator("#sessions a", has_text=MARKUP).click()
    await expect(page.locator("#detail h2")).to_have_text(f"{MARKUP}/#?%")
    await expect(page.locator("tr.call")).to_contain_text("unknown")
    assert (await page.locator("img").count(), await page.title()) == (0, "agenthint-proxy")


async def test_any_of_a_thousand_sessions_can_be_found(world, page):
    for number in range(1000):
        await world.event("session_start", session_id=f"s-{number:04}")
    await expect(page.locator("#shown")).to_contain_text("100 of 1,000")
    await page.locator("#filter").fill("s-0007")
    await expect(page.locator("#sessions .id")).to_have_text(["s-0007"])


async def test_it_follows_the_colour_scheme(page):
    colours = set()
    for scheme in ("light", "dark"):
        await page.emulate_media(color_scheme=scheme)
        colours.add(await page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor"))
    assert len(colours) == 2
