"""The page for a team: many sessions, long ones, several upstreams and several replicas."""

import re

from aiohttp import web
from playwright.async_api import expect

from tests.page.test_list import MARKUP, announce
from tests.replicas.conftest import patient, server, start_fleet  # noqa: F401
from tests.support import wire
from tests.support.wire import Said, calls
from tests.support.world import run_command

NAMED = {"X-Agent-Session": "s-1"}


async def test_a_failed_session_says_so_and_where_however_long_it_waits(start, provider, visit):
    world = await start(upstreams={"spare": {"url": provider.url}})
    await world.send(answer=503, path="/u/spare/v1/chat/completions", headers=NAMED)
    world.wait(35_000)
    page = await visit(world.url)
    await expect(page.locator("#sessions a")).to_contain_text(re.compile("call failed.*spare"))
    reply = page.locator(".call td", has_text="HTTP 503")
    assert await reply.evaluate("cell => cell.scrollWidth <= cell.clientWidth")


async def test_each_replica_shows_the_health_of_the_fleet_and_says_what_is_its_own(
    patient,  # noqa: F811
    start_fleet,  # noqa: F811
    server,  # noqa: F811
    visit,
):
    well, ill = (await start_fleet(2)).replicas
    await well.send()
    for _ in range(3):
        await ill.send(answer=500, headers=NAMED)
    name = (await ill.get())["store"]["replica"]
    for replica in (ill, well):
        page = await visit(replica.url, "/ui#s-1")
        await expect(page.locator("#verdict")).to_have_text("Some calls are failing")
        await expect(page.locator("#upstreams")).to_contain_text(re.compile(f"4 calls, 3 failed.*{name}"))
        await expect(page.locator("#health")).to_contain_text(re.compile("2, all counted above.*own figures"))
    assert (await run_command("status", "--check", "--url", well.url)).returncode == 1
    assert f"FAILING at {name}" in (await run_command("status", "--url", well.url)).stdout

    server.kill()
    await expect(page.locator("#health")).to_contain_text("only this one is counted")
    await expect(page.locator("#session")).to_contain_text("cannot ask Valkey")
    await expect((await visit(ill.url, "/ui#s-1")).locator("#session")).to_contain_text(
        "cannot be used just now"
    )


async def test_a_long_session_shows_all_its_calls_and_their_time(world, page):
    talk = world.talk()
    for number in range(130):
        await talk.ask(f"Step {number}", takes_ms=500)
    await expect(page.locator(".call")).to_have_count(130)
    await expect(page.locator("#legend span")).to_have_text(["model 65 s"])
    await talk.ask("One more")
    await expect(page.locator(".call")).to_have_count(131)
    await page.locator(".call").last.click()
    await expect(page.locator("#call-title")).to_have_text("Call 1")


async def test_a_long_wait_for_approval_stays_the_person_s(world, page):
    talk = world.talk()
    await talk.ask("Fix it", calls(), takes_ms=1000)
    await world.event("human_wait_start", kind="approval")
    world.wait(100_000)
    legend = page.locator("#legend > span")
    await expect(legend).to_contain_text(["model 1.0 s", "person 100 s"])
    await world.event("human_wait_end")
    world.wait(2000)
    await expect(legend).to_contain_text(["model 1.0 s", "tools 2.0 s", "person 100 s"])
    await talk.call(takes_ms=1000)
    await expect(legend).to_contain_text(["model 2.0 s", "tools 2.0 s", "person 100 s"])


async def test_a_whole_id_is_found_first_and_enter_opens_it(world, page):
    await announce(world, *(f"run-{number}" for number in range(200)))
    await page.locator("#search").fill("run-1")
    await page.keyboard.press("Enter")
    await expect(page.locator("#session h2")).to_have_text("run-1")
    await expect(page.locator("#sessions .id").first).to_have_text("run-1")
    await expect(page.locator("#shown")).to_have_text("1 to 50 of 111")


async def test_on_a_phone_a_link_opens_at_its_session_and_the_period_outlasts_a_reload(world, visit):
    await world.talk(headers=NAMED).work(1)
    await announce(world, *(f"run-{number}" for number in range(20)))
    page = await visit(world.url, "/ui#s-1", width=400)
    await expect(page.locator(".call").first).to_be_in_viewport()
    await page.locator("#period").select_option("24 hours")
    await page.reload()
    await expect(page.locator("#session h2")).to_have_text("s-1")
    await expect(page.locator("#period")).to_have_value("24h")


async def test_a_call_shows_its_labels_as_text_and_closes_under_the_banner(start, visit, link_to):
    world = await start(labelHeaders={"team": "X-Team"})
    await world.send(headers={"X-Team": MARKUP})
    link = await link_to(world.url)
    page = await visit(link.url, width=700)
    await page.locator(".call").click()
    await expect(page.locator("#call")).to_contain_text(MARKUP)
    link.flowing.clear()
    await expect(page.locator("#connection")).to_contain_text("does not answer")
    await page.evaluate("scrollTo(0, 500)")
    await page.get_by_role("button", name="Close").click(timeout=5000)
    link.flowing.set()


async def test_usage_is_shown_by_label_and_sessions_are_filtered(start, provider, visit):
    world = await start(
        labelHeaders={"team": "X-Team", "step": "X-Step"}, upstreams={"spare": {"url": provider.url}}
    )
    for name, team, answer, path in (
        ("well", MARKUP, None, ""),
        ("failed", "ads", 500, ""),
        ("failed-at-spare", "ads", 500, "/u/spare"),
    ):
        headers = {"X-Agent-Session": name, "X-Team": team, "X-Step": "7"}
        await world.send(answer=answer, path=f"{path}/v1/chat/completions", headers=headers)
        world.wait(1)
    talk = world.talk(headers={"X-Agent-Session": "missed"})
    await talk.ask("Fix it")
    talk.system = "You are another agent."
    await talk.ask("Go on", Said("Done."))

    page = await visit(world.url)
    await expect(page.locator("#totals tbody td:first-child")).to_have_text(["none", MARKUP, "ads"])
    for menu, choice, expected in (
        ("Trouble", "a failed call", ["failed-at-spare", "failed"]),
        ("Upstream", "default", ["failed"]),
        ("Trouble", "system prompt changed", ["missed"]),
        ("Label", f"team {MARKUP}", []),
        ("Trouble", "Any call", ["well"]),
    ):
        await expect(page.get_by_label(menu, exact=True)).to_contain_text(choice)
        await page.get_by_label(menu, exact=True).select_option(label=choice)
        await expect(page.locator("#sessions .id")).to_have_text(expected)
    await page.locator("#by").select_option("step")
    await expect(page.locator("#totals tbody td:first-child")).to_have_text(["none", "7"])
    await expect(page.locator("#sessions .id")).to_have_text(["well"])


async def test_a_labels_cached_share_is_of_the_calls_that_report_one(start, visit):
    world = await start(labelHeaders={"team": "X-Team"})
    for model, details in (("tells", {"prompt_tokens_details": {"cached_tokens": 4000}}), ("silent", {})):
        reply = wire.whole_reply("chat", Said("Done.")) | {"usage": {"prompt_tokens": 5000, **details}}

        async def answer(_, reply=reply):
            return web.json_response(reply)

        await world.talk(headers={"X-Team": "ads"}, model=model).ask(f"Hello {model}", answer)
    page = await visit(world.url)
    await expect(page.locator("#totals tbody td").nth(3)).to_have_text("80%", timeout=5000)
