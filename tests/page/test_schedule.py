"""The scheduled servers' card, and held calls in a session."""

from playwright.async_api import expect

from tests.support.held_call import ROOM_FOR_ONE, held_call
from tests.support.world import until


async def test_a_hold_is_charted_from_before_the_page_opened_and_is_no_model_time(start, visit):
    world = await start(**ROOM_FOR_ONE)

    async def is_sampled():
        return (await world.get("/schedule"))["servers"][0]["history"][-1]["held"]

    async with held_call(world, 20_000):
        await until(is_sampled)
        world.clock.now += 10_000
        page = await visit(world.url, "#second", width=390)
        await expect(page.locator("#schedule")).to_contain_text("of 5,000 tokens in use · as configured")
        await expect(page.locator("#schedule")).to_contain_text("1 call is held")
        await expect(page.locator("#legend")).to_have_text("held 30 s")
        await expect(page.locator("#sessions .held, #calls .held")).to_have_text(["held", "held"])
    await expect(page.locator("#schedule")).to_contain_text("1 of 1 call held, for 30 s on average")
    await expect(page.locator("#schedule")).to_contain_text("0 calls are held")
    for area in await page.locator("#schedule .area").all():
        box = await area.bounding_box()
        assert min(box["width"], box["height"]) > 30
    assert await page.evaluate("document.documentElement.scrollWidth") == 390


async def test_an_unknown_size_is_said(start, provider, visit):
    provider.default = lambda received: 404
    page = await visit((await start(schedule=True)).url)
    await expect(page.locator("#schedule .notice")).to_contain_text("No call is held for room")


async def test_without_scheduling_there_is_no_card(page):
    await expect(page.locator("#schedule")).to_be_hidden()
