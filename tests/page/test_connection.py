"""The page says when it cannot reach the proxy, and why."""

import re

from playwright.async_api import expect

TOKEN = "AGENTHINT_CONTROL_TOKEN"


async def test_a_wrong_token_is_said_to_be_wrong_each_time_and_another_can_be_given(
    start, visit, monkeypatch
):
    monkeypatch.setenv("AGENTHINT_READ_TOKEN", "right")
    monkeypatch.setenv("AGENTHINT_EVENTS_TOKEN", "for events")
    world = await start()
    page = await visit(world.url, "/healthz")
    typed, browser = ["wrong", "for events", "right"], await page.context.new_cdp_session(page)

    async def answer_prompt(event):
        answer = {"response": "ProvideCredentials", "username": "", "password": typed.pop(0)}
        await browser.send(
            "Fetch.continueWithAuth", {"requestId": event["requestId"], "authChallengeResponse": answer}
        )

    browser.on("Fetch.authRequired", answer_prompt)
    browser.on(
        "Fetch.requestPaused", lambda e: browser.send("Fetch.continueRequest", {"requestId": e["requestId"]})
    )
    await browser.send("Fetch.enable", {"handleAuthRequests": True, "patterns": [{"urlPattern": "*/ui"}]})
    await page.goto(f"{world.url}/agenthint/ui")
    for left in (2, 1):
        await expect(page.locator("h1")).to_have_text("That token is wrong")
        assert len(typed) == left
        async with page.expect_navigation():
            await page.get_by_text("Try again").click()
    await expect(page.locator("#verdict")).to_have_text("Waiting for a call")


async def test_a_rotated_token_is_named_as_the_trouble(start, visit, link_to, monkeypatch):
    monkeypatch.setenv(TOKEN, "old")
    link = await link_to((await start()).url)
    page = await visit(link.url, http_credentials={"username": "any", "password": "old"})
    await expect(page.locator("#verdict")).to_have_text("Waiting for a call")
    monkeypatch.setenv(TOKEN, "new")
    link.lead_to((await start()).url)
    await expect(page.locator("#connection")).to_contain_text("no longer accepts this page's token")


async def test_the_token_may_be_in_the_address(start, visit, monkeypatch):
    monkeypatch.setenv(TOKEN, "right")
    page = await visit((await start()).url.replace("//", "//any:right@"))
    await expect(page.locator("#verdict")).to_have_text("Waiting for a call")


async def test_a_frozen_proxy_is_flagged_with_the_age_of_the_data_until_it_thaws(world, visit, link_to):
    link = await link_to(world.url)
    page = await visit(link.url)
    await expect(page.locator("#verdict")).to_have_text("Waiting for a call")
    link.flowing.clear()
    await expect(page.locator("#connection")).to_have_text(
        re.compile(r"The proxy does not answer\. What is shown is from \d\d:\d\d:\d\d\.")
    )
    link.flowing.set()
    await expect(page.locator("#connection")).to_be_empty()


async def test_a_slow_link_shows_everything_and_keeps_up(world, visit, link_to):
    talk, link = world.talk(), await link_to(world.url)
    await talk.ask("Fix it")
    link.delay_s = 0.6
    page = await visit(link.url)
    await expect(page.locator("#about")).to_have_text("Loading…")
    await expect(page.locator(".call")).to_have_count(1)
    await talk.ask("And the other one")
    await expect(page.locator(".call")).to_have_count(2)
    await expect(page.locator("#connection")).to_be_empty()
