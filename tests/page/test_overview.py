"""The first screen: is it working, is the cache helping, and why did it miss."""

import asyncio
import re
import signal

import pytest
from aiohttp import web
from playwright.async_api import expect

from tests.control.test_health import STREAMED
from tests.support import wire
from tests.support.provider import streaming
from tests.support.wire import Said
from tests.support.world import COMMAND


async def test_an_empty_page_says_how_to_connect_to_this_very_port(world, page):
    await expect(page.locator("#session pre")).to_have_text(
        [f"export OPENAI_BASE_URL={world.url}/v1", f"agenthint-proxy setup AGENT --url {world.url}"]
    )


async def test_calls_without_a_hint_are_not_taken_for_no_calls(world, page):
    await world.send(b"not JSON")
    await expect(page.locator("#verdict")).to_have_text("Yes, but with no hints")
    await expect(page.locator("#session")).to_contain_text("1 call went through")
    await expect(page.locator("#session")).to_contain_text("1 unreadable")


@pytest.mark.parametrize("failure", ["500", "429", "401", "cut"])
async def test_a_run_of_failures_is_counted_and_named_until_calls_succeed(world, page, failure):
    answer = streaming(*wire.events("chat", Said("Hel"))[:2], "cut") if failure == "cut" else int(failure)
    named = re.compile("broke off|cut" if failure == "cut" else failure)
    talk = world.talk(stream=True)
    await talk.ask("Fix it", answer)
    for _ in range(19):
        await talk.call(answer)
    await expect(page.locator("#verdict")).to_have_text("No, calls are failing")
    await expect(page.locator("#upstreams")).to_contain_text("20 calls, 20 failed")
    await expect(page.locator("#upstreams")).to_contain_text(named)
    await expect(page.locator("#sessions a")).to_contain_text("call failed")
    await expect(page.locator(".call").first).to_contain_text(named)

    world.wait(5000)
    await talk.call()
    await expect(page.locator("#verdict")).to_have_text("Not every call is answered")
    await expect(page.locator("#upstreams")).to_contain_text("1 answered of the last 20 calls")
    for _ in range(17):
        await talk.ask("More")
    await expect(page.locator("#verdict")).to_have_text("Yes")
    await expect(page.locator("#upstreams")).to_contain_text("Last failure 5 s ago")
    await expect(page.locator("#health .bad, #health .warning, #sessions .bad")).to_have_count(0)


async def test_hints_that_got_no_answer_are_counted_apart(world, page):
    async def hang_up(request):
        request.transport.close()
        return await streaming()(request)

    for _ in range(3):
        await world.send(answer=hang_up)
    await expect(page.locator("#verdict")).to_have_text("No, calls are failing")
    await world.send()
    await expect(page.locator("#health")).to_contain_text("4 sent, 3 on calls that got no answer")


async def test_a_frozen_provider_is_not_said_to_answer(world, page):
    await world.send()
    await expect(page.locator("#verdict")).to_have_text("Yes")
    world.provider.default = lambda _: streaming(asyncio.Event())
    async with world.post(STREAMED), world.post(STREAMED):
        world.wait(61_000)
        await expect(page.locator("#verdict")).to_have_text("No, calls are failing")
        await expect(page.locator("#upstreams")).to_contain_text("2 still hanging")


async def test_an_upstream_that_gets_no_hints_says_so(start, provider, visit):
    world = await start(upstreams={"plain": {"url": provider.url, "enabled": False}})
    page = await visit(world.url)
    await expect(page.locator("#upstreams li", has_text="hints off")).to_contain_text(["plain"])


async def test_a_websocket_fallback_is_a_dated_note_and_no_alarm(world, page):
    async with world.http.get(f"{world.url}/v1/responses", headers={"Upgrade": "websocket"}) as response:
        assert response.status == 426
    await world.send(takes_ms=30_000)
    await expect(page.locator("#health")).to_contain_text("WebSocket is not relayed; use HTTP · 30 s ago")
    await expect(page.locator("#verdict")).to_have_text("Yes")
    await expect(page.locator("#health .bad, #health .warning")).to_have_count(0)


async def test_each_of_several_upstreams_has_its_health_and_its_calls(start, provider, visit):
    world = await start(upstreams={"spare": {"url": f"{provider.url}/v1"}})
    await world.send(wire.request("chat", [wire.User("Another task")]))
    for _ in range(2):
        await world.send(answer=503, path="/u/spare/v1/chat/completions")
    page = await visit(world.url)
    await expect(page.locator("#verdict")).to_have_text("Some calls are failing")
    await expect(page.locator("#upstreams li")).to_contain_text(["default answering", "spare failing"])
    await expect(page.locator(".call").first).to_contain_text("spare")


async def test_a_miss_is_explained_on_the_first_screen_and_at_its_call(world, page):
    def cached(count):
        async def answer(request):
            usage = {"prompt_tokens": 5000, "prompt_tokens_details": {"cached_tokens": count}}
            return web.json_response(wire.whole_reply("chat", Said("Done.")) | {"usage": usage})

        return answer

    talk = world.talk(headers={"X-Agent-Session": "s-1"})
    for minute, count in enumerate((0, 1000)):
        talk.system = f"{'Be careful. ' * 400}The time is 09:4{minute}:00. {'Be brief. ' * 400}"
        await talk.ask("Go on", cached(count), takes_ms=10_000)
    await expect(page.locator("#share")).to_contain_text("10% of 10,000 input tokens were cached")
    await expect(page.locator("#chart title")).to_contain_text(["1 call, 0% cached", "1 call, 20% cached"])
    cause = page.locator("#causes li")
    await expect(cause).to_contain_text(re.compile("System prompt changed.*4,000 tokens in 1 call.*a clock"))
    for part in (cause, page.locator("#chart"), page.locator("#upstreams")):
        await expect(part).to_be_in_viewport(ratio=1)
    await expect(page.locator(".call").first).to_contain_text("system prompt changed · 4,000 lost")
    await cause.get_by_role("link", name="See call 2").click()
    await expect(page.locator("#explanation")).to_contain_text(
        re.compile("4,000 cached tokens lost.*a clock")
    )


async def test_a_provider_that_reports_no_usage_gets_advice_and_no_zero(world, page):
    talk = world.talk()
    for question in ("Fix it", "And the other one"):
        await talk.ask(question, Said(f"Done: {question}", output_tokens=None))
    await expect(page.locator("#share .figure")).to_have_text("Not reported")
    await expect(page.locator("#share")).to_contain_text("--enable-prompt-tokens-details")


async def test_it_follows_the_colour_scheme(page):
    colours = set()
    for scheme in ("light", "dark"):
        await page.emulate_media(color_scheme=scheme)
        colours.add(await page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor"))
    assert len(colours) == 2


async def test_the_demo_shows_a_miss_being_explained_and_calls_being_held(stack, visit):
    demo = await asyncio.create_subprocess_exec(*COMMAND, "demo", "--keep", stdout=asyncio.subprocess.PIPE)
    stack.push_async_callback(demo.wait)
    stack.callback(demo.terminate)
    said = await demo.stdout.readuntil(b"/agenthint/ui")
    page = await visit(re.search(r"Open (\S+)/agenthint", said.decode())[1])
    await expect(page.locator("#causes")).to_contain_text("at what looks like a clock")
    await expect(page.locator("#schedule")).to_contain_text(re.compile(r"[1-9]\d* calls are held"))


async def test_a_refused_reload_shows_until_a_good_file_is_read(serve, visit, tmp_path):
    file = tmp_path / "config.json"
    file.write_text("{}")
    world = await serve("--config", file)
    page = await visit(world.url)
    for text, verdict, notices in (
        ("{,}", "It needs attention", ["the earlier configuration runs on"]),
        ("{}", "Waiting for a call", []),
    ):
        file.write_text(text)
        world.process.send_signal(signal.SIGHUP)
        await expect(page.locator("#verdict")).to_have_text(verdict)
        await expect(page.locator("#health .notice")).to_have_text([*map(re.compile, notices)])
