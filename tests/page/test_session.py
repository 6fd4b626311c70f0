"""One session: its timeline, its calls, and reaching them by keyboard and on a small screen."""

from itertools import pairwise

import pytest
from playwright.async_api import expect

from agenthint_proxy.cache.explanation import Cause
from agenthint_proxy.cli.tables import SIZE_SOURCES
from agenthint_proxy.facts.amounts import dollars
from agenthint_proxy.facts.reply import FAILURES, Outcome
from agenthint_proxy.matching import identity, side_calls
from agenthint_proxy.sessions.lifecycle import State
from agenthint_proxy.store.call_log import PER_SESSION
from agenthint_proxy.telemetry.health import Condition
from tests.support.wire import Said, calls

NAMED = {"X-Agent-Session": "s-1"}


async def test_the_timeline_divides_the_time_among_model_tools_and_person(world, page):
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
    await expect(page.locator("#timeline text")).to_have_text(["epoch 1"])
    await expect(page.locator(".call")).to_contain_text(["not reported", "60%", "60%"])


async def test_a_hold_is_not_the_models_time_and_an_unattended_gap_is_no_persons(world, page):
    def note_a_hold(record):
        record.arrived -= 500

    world.proxy.tracker.ending_listeners.append(note_a_hold)
    talk = world.talk(headers={"X-Agent-Attended": "false"})
    for question in ("Fix it", "Now test it"):
        await talk.ask(question, takes_ms=1000)
        world.wait(3000)
    await expect(page.locator("#legend span")).to_have_text(["model 2.0 s", "held 1.0 s"])


async def test_a_side_call_does_not_shorten_the_tool_wait_around_it(world, page):
    talk = world.talk(headers=NAMED)
    await talk.ask("Fix it", calls(), takes_ms=1000)
    world.wait(200)
    await world.send(headers=NAMED | {"X-Agent-Call-Kind": "side"}, takes_ms=500)
    world.wait(3300)
    await talk.call(takes_ms=1000)
    await expect(page.locator("#legend span")).to_have_text(
        ["model 2.0 s", "tools 4.0 s", "side calls 500 ms"]
    )


async def test_the_first_call_of_forty_opens_in_view_and_new_calls_leave_it_alone(world, page):
    talk = world.talk()
    await talk.work(39)
    await expect(page.locator(".call")).to_have_count(40)
    await page.locator(".call").last.click()
    hint = page.locator("#call pre")
    await expect(hint).to_contain_text('"call_index": 1,')
    await expect(hint).to_be_in_viewport()
    await hint.select_text()
    before = await hint.bounding_box(), await page.evaluate("String(getSelection())")
    await talk.work(2, "One more thing")
    await expect(page.locator(".call")).to_have_count(43)
    assert (await hint.bounding_box(), await page.evaluate("String(getSelection())")) == before
    assert "call_index" in before[1]


async def test_a_call_is_a_few_keys_away_and_focus_outlasts_updates(world, visit):
    for number in range(120):
        await world.event("session_start", session_id=f"other-{number}")
    talk = world.talk(headers=NAMED)
    await talk.work(3)
    page = await visit(world.url)
    focused = page.locator(":focus")
    await expect(page.locator(".call")).to_have_count(4)
    await page.locator("#search").focus()
    await page.keyboard.press("Tab")
    await expect(focused).to_contain_text("s-1")
    for number in range(60):  # enough to push it off the list's first page
        await world.event("session_start", session_id=f"newer-{number}")
    await expect(page.locator("#sessions a").first).to_contain_text("newer-59")
    await expect(focused).to_contain_text("s-1")

    for key in ("Tab", "Tab", "Tab", "End", "ArrowUp", "Enter"):
        await page.keyboard.press(key)
    await expect(page.locator("#call-title")).to_have_text("Call 2")
    await talk.ask("One more thing")
    await expect(page.locator(".call")).to_have_count(5)
    await expect(focused).to_have_accessible_name("Call 2")
    await page.keyboard.press("ArrowDown")
    await expect(page.locator("#call-title")).to_have_text("Call 1")
    await page.keyboard.press("Escape")
    await expect(page.locator("#call")).to_be_hidden()
    await expect(focused).to_have_accessible_name("Call 1")


@pytest.mark.parametrize("width", [400, 960])
async def test_on_a_small_screen_a_chosen_session_comes_into_view_with_labels_apart(world, visit, width):
    talk = world.talk(headers=NAMED)
    for number in range(30):
        await talk.ask(f"Step {number}", takes_ms=1000)
        await world.event("compaction_end")
    for number in range(20):
        await world.event("session_start", session_id=f"other-{number}")
    page = await visit(world.url, width=width)
    await page.locator("#sessions a", has_text="s-1").click()
    await expect(page.locator("#session h2")).to_have_text("s-1")
    await expect(page.locator(".call").first).to_be_in_viewport()
    assert await page.locator("#timeline line").count() == 29
    labels = [await label.bounding_box() for label in await page.locator("#timeline text").all()]
    assert len(labels) > 2
    assert all(left["x"] + left["width"] <= right["x"] for left, right in pairwise(labels))
    assert await page.evaluate("document.documentElement.scrollWidth") <= width


async def test_placed_by_and_epoch_are_explained(world, page):
    await world.talk().work(1)
    await page.get_by_text("What the columns mean").click()
    await expect(page.locator("#terms")).to_contain_text("How often the history has been rewritten")
    await page.locator(".call").first.click()
    await expect(page.locator("#call")).to_contain_text(
        "It holds the session's last request, the model's reply"
    )


async def test_every_rule_and_cause_has_its_words(page):
    words = await page.evaluate("import('/agenthint/ui/words.js').then((words) => ({...words}))")
    assert words["RULES"].keys() >= {*identity.RULES, *side_calls.RULES}
    assert words["CAUSES"].keys() == set(Cause)
    assert (words["STATES"].keys(), words["CONDITIONS"].keys()) == (set(State), set(Condition))


async def test_what_the_page_must_know_by_itself_is_as_the_proxy_has_it(page):
    async def ask(module, expression, argument=None):
        script = f"(given) => import('/agenthint/ui/{module}.js').then((module) => {expression})"
        return await page.evaluate(script, argument)

    assert set(await ask("labels", "given.filter(module.hasFailed)", list(map(str, Outcome)))) == FAILURES
    assert await ask("earlier", "module.COMES_WITH") == PER_SESSION
    assert await ask("schedule", "module.SOURCES") == SIZE_SOURCES


async def test_dollars_read_as_they_do_in_a_report(page):
    amounts = [0, 0.00002, 0.0113, 1, 1234.5]
    script = "(amounts) => import('/agenthint/ui/format.js').then(({dollars}) => amounts.map(dollars))"
    assert await page.evaluate(script, amounts) == list(map(dollars, amounts))
