"""The page says when it cannot reach the proxy, and why."""

import re

from playwright.async_api import expect

TOKEN = "AGENTHINT_CONTROL_TOKEN"


async def test_a_wrong_token_gets_advice_and_not_json(start, visit, monkeypatch):
    monkeypatch.setenv(TOKEN, "right")
    world = await start()
    page = await visit(world.url, http_credentials={"username": "", "password": "wrong"})
    await expect(page.locator("h1")).to_have_text("This page needs the control token")
    await expect(page.locator("body")).to_contain_text(TOKEN)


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
