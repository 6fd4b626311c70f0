"""The list of sessions: finding one, choosing one, and links."""

import re

import pytest
from playwright.async_api import expect

from tests.support.wire import Said, Tool

MARKUP = "<img src=x onerror=\"document.title='taken'\">"


async def announce(world, *session_ids):
    for session_id in session_ids:
        await world.event("session_start", session_id=session_id)


async def test_any_of_a_thousand_sessions_is_found_by_paging_or_in_any_letter_case(world, page):
    await announce(world, *(f"Run-{number:04}" for number in range(1000)))
    await expect(page.locator("#shown")).to_have_text("1 to 50 of 1,000")
    await page.get_by_role("button", name="Older").click()
    await expect(page.locator("#shown")).to_have_text("51 to 100 of 1,000")
    await expect(page.locator("#sessions .id").first).to_have_text("Run-0949")
    await page.locator("#search").fill("rUN-0007")
    await expect(page.locator("#sessions .id")).to_have_text(["Run-0007"])
    await page.locator("#search").fill("nobody")
    await expect(page.locator("#shown")).to_have_text("No session's id contains “nobody”.")


async def test_the_list_updates_and_searches_under_a_resting_pointer(world, page):
    await announce(world, "one", "two")
    await page.locator("#sessions a", has_text="two").hover()
    await world.event("session_end", session_id="one")
    await announce(world, "three")
    await expect(page.locator("#sessions a", has_text="one")).to_contain_text("ended")
    await expect(page.locator("#sessions .id")).to_have_text(["three", "one", "two"])
    await page.locator("#search").fill("thr")
    await expect(page.locator("#sessions .id")).to_have_text(["three"])


async def test_rows_keep_their_places_while_the_pointer_moves_over_them(world, page):
    await announce(world, "one", "two")
    await expect(page.locator("#sessions .id")).to_have_text(["two", "one"])
    await page.clock.set_fixed_time(await page.evaluate("Date.now() / 1000"))
    await page.locator("#sessions a").first.hover()
    await announce(world, "three")
    await expect(page.locator("#sessions .id")).to_have_text(["two", "one", "three"])


async def test_the_default_session_is_in_the_address_and_stays_chosen(world, page):
    await announce(world, "first one")
    await expect(page).to_have_url(f"{world.url}/agenthint/ui#first%20one")
    await announce(world, "second")
    await expect(page.locator("#sessions a")).to_have_count(2)
    await expect(page.locator("#session h2")).to_have_text("first one")


@pytest.mark.parametrize("session_id", ["100%", ".."])
async def test_a_link_with_an_odd_ending_finds_its_session_or_says_there_is_none(world, visit, session_id):
    page = await visit(world.url, f"#{session_id}")
    await expect(page.locator("#session")).to_contain_text("No session in memory has this id")
    await announce(world, session_id)
    await expect(page.locator("#session")).to_contain_text("announced by an event, and has made no call yet")
    await expect(page.locator("#session h2")).to_have_text(session_id)
    await expect(page.locator("#connection")).to_be_empty()


async def test_a_parent_and_its_forks_link_to_each_other(world, visit):
    await announce(world, "parent")
    await world.event("session_start", session_id="child", parent_session_id="parent", relation="fork")
    page = await visit(world.url, "#parent")
    await page.locator("#children").get_by_role("link", name="child").click()
    await expect(page.locator("#session .heading")).to_contain_text(re.compile("child.*fork of parent"))
    await page.locator("#session").get_by_role("link", name="parent").click()
    await expect(page.locator("#session h2")).to_have_text("parent")


async def test_markup_in_session_model_and_tool_names_stays_text(world, page):
    headers = {"X-Agent-Session": f"{MARKUP}/#?%", "X-Agent-Parent-Session": f"javascript:{MARKUP}"}
    await world.talk(headers=headers, model=MARKUP).ask("Hello", Said(tools=(Tool(MARKUP),)))
    await page.locator("#sessions a", has_text=MARKUP).click()
    await expect(page.locator("#session h2")).to_have_text(f"{MARKUP}/#?%")
    await page.locator(".call", has_text="unknown").click()
    await expect(page.locator("#call pre")).to_contain_text("<img src=x")
    assert (await page.locator("img").count(), await page.title()) == (0, "agenthint-proxy")
