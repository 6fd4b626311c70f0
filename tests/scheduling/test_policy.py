import itertools
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agenthint_proxy.cache.size import CacheSize, Layer
from agenthint_proxy.facts.reply import Usage
from agenthint_proxy.scheduling import picture
from agenthint_proxy.scheduling.lines import MAX_SIDE_HOLD_MS
from agenthint_proxy.scheduling.policy import Schedule
from agenthint_proxy.scheduling.shape import shape_of
from agenthint_proxy.scheduling.ticket import Ticket

HOLD_MS = 45_000


def text(key, tokens):
    return random.Random(key).randbytes(2 * tokens).hex(" ", 4).encode()[: 4 * tokens]


class Desk:
    """A schedule, with the calls known by their sessions' names."""

    def __init__(self, cache_tokens=10_000, **options):
        self.schedule, self.now, self.tickets = Schedule(**options), 0, {}
        self.schedule.size.configured = cache_tokens

    def ask(self, name, tokens=6000, parts=None, is_attended=False, **options):
        shape = shape_of(parts or [text(name, tokens)])
        ticket = Ticket(shape, HOLD_MS, name, is_attended=is_attended, body_bytes=shape.size, **options)
        self.tickets[name] = ticket
        self.schedule.arrive(ticket, self.now)
        return self.wait(0)

    def answer(self, name, ends_turn=True, takes_ms=1000):
        self.now += takes_ms
        ticket = self.tickets.pop(name)
        ticket.ends_turn = ends_turn
        self.schedule.end(ticket, self.now, Usage(ticket.shape.size // 4, 10))
        return self.wait(0)

    def leave(self, name):
        self.schedule.end(self.tickets.pop(name), self.now)
        return self.wait(0)

    def wait(self, ms):
        self.now += ms
        return [ticket.session_id for ticket in self.schedule.due(self.now)]


def test_people_go_first_then_side_calls_then_the_oldest_batch_session():
    desk = Desk()
    assert desk.ask("first", is_attended=True) == ["first"]
    assert desk.ask("old") + desk.ask("young") + desk.ask("person", is_attended=True) == []
    assert desk.ask("title", 100, is_attended=True, is_side_call=True) == []
    assert desk.answer("first") == ["person", "title"]
    assert desk.answer("title") + desk.answer("person") == ["old"]
    assert desk.answer("old") == ["young"]


def test_a_person_takes_the_place_of_batch_work_at_once():
    desk = Desk()
    assert desk.ask("batch") + desk.ask("person", is_attended=True) == ["batch", "person"]
    assert desk.answer("batch", ends_turn=False) + desk.ask("batch", 6100) == []


def test_a_side_call_waits_briefly_at_most():
    desk = Desk()
    desk.ask("one", is_attended=True), desk.ask("two", is_attended=True)
    assert desk.ask("title", 100, is_attended=True, is_side_call=True) == []
    assert desk.wait(MAX_SIDE_HOLD_MS) == ["title"]


def test_a_sub_agent_is_as_old_as_its_parent():
    desk = Desk()
    desk.ask("parent"), desk.ask("stranger"), desk.ask("child", parent_id="parent")
    assert desk.answer("parent") == ["child"]


def test_a_common_beginning_counts_once():
    desk, system = Desk(100_000), text("system", 8000)
    for name in "abc":
        assert desk.ask(name, parts=[system, text(name, 500)]) == [name]
    assert desk.schedule.picture.pinned == pytest.approx(8000 + 3 * 500, abs=10)


def test_a_history_that_the_server_holds_counts_too():
    schedule = Schedule()
    for number, total in enumerate((1000, 2100, 3200)):
        ticket = Ticket(shape_of([text(number, 1000)], continues=number > 0), HOLD_MS, "one")
        schedule.arrive(ticket, number)
        schedule.due(number)
        assert schedule.picture.pinned == total
        schedule.end(ticket, number, Usage(total, 100))


@pytest.mark.parametrize("opening", [b'"data:image/png;base64,', b'"input_audio":{"data":"'])
def test_media_count_for_far_less_than_their_bytes(opening):
    assert 4000 < shape_of([b"Look.", opening + b"iVBORw0K" * 125_000]).size < 20_000


def test_a_prompt_larger_than_the_cache_is_not_overtaken():
    desk = Desk()
    assert desk.ask("small", 1000) + desk.ask("huge", 50_000) + desk.ask("tiny", 10) == ["small"]
    assert desk.answer("small") == ["huge"]


def test_a_session_keeps_its_place_through_a_tool_until_it_stays_away():
    desk = Desk(20_000)
    desk.ask("busy", 500), desk.ask("in a tool"), desk.ask("waiting", 9000)
    assert desk.answer("in a tool", ends_turn=False) == []
    assert desk.ask("in a tool", 6100) == ["in a tool"]
    assert desk.answer("in a tool", ends_turn=False) == []
    assert desk.wait(20_000) == ["waiting"]
    assert desk.schedule.overdue == 0


def test_a_session_that_is_declared_over_frees_its_place():
    desk = Desk()
    desk.ask("one"), desk.ask("two"), desk.answer("one", ends_turn=False)
    desk.schedule.end_session("one")
    assert desk.wait(0) == ["two"]


def test_an_idle_server_waits_for_nobody_who_usually_takes_longer_than_a_miss():
    desk = Desk()
    for step in range(10):
        desk.ask("slow", 6000 + step), desk.answer("slow", ends_turn=False, takes_ms=200), desk.wait(1000)
    desk.ask("slow", 6010), desk.ask("other")
    assert desk.answer("slow", ends_turn=False, takes_ms=200) == ["other"]


def test_a_call_whose_client_left_is_never_sent_and_its_retry_goes_at_once():
    desk = Desk()
    assert desk.ask("one") + desk.ask("two") + desk.ask("three") + desk.leave("two") == ["one"]
    assert desk.ask("two") == ["two"]
    assert desk.leave("three") + desk.wait(2 * HOLD_MS) + desk.ask("three") == []


def test_one_failure_lets_one_retry_pass_and_not_every_rollout_of_its_task():
    desk, task = Desk(), [text("task", 6000)]
    assert desk.ask("one") + desk.ask("two", parts=task) + desk.leave("two") == ["one"]
    assert desk.ask("two", parts=task) + desk.ask("twin", parts=task) == ["two"]
    assert desk.leave("two") + desk.ask("two", parts=task) == ["two"]


def test_the_first_in_line_goes_when_held_bodies_outgrow_their_memory():
    desk = Desk(max_held_bytes=50_000)
    assert [desk.ask(name) for name in "abcd"] == [["a"], [], [], ["b"]]
    assert desk.schedule.overdue == 1


def test_with_no_size_nothing_is_held_for_room():
    desk = Desk(None)
    assert [desk.ask(name, 50_000) for name in "abc"] == [["a"], ["b"], ["c"]]


def test_a_persons_silent_call_does_not_stop_batch_work():
    desk = Desk(None)
    desk.ask("person", is_attended=True, is_stream=True)
    assert [desk.ask(name, is_stream=True) for name in "abc"] == [["a"], ["b"], []]


@pytest.mark.parametrize(("order", "is_a_queue"), [("abcdef", True), ("acbedf", False)])
def test_late_first_tokens_show_a_queue_only_if_they_keep_their_order(order, is_a_queue):
    desk = Desk(None)
    desk.schedule.size.learn([], 16)
    for name in "abcdefgh":
        desk.ask(name, 100, is_stream=True)
    for name, after_ms in zip(order, (10, 10, 500, 500, 500, 500), strict=True):
        desk.wait(after_ms), desk.schedule.first_token(desk.tickets[name], desk.now)
        desk.answer(name, takes_ms=0)
    assert desk.ask("next", 100, is_stream=True) == ([] if is_a_queue else ["next"])


def test_a_size_that_is_only_being_tried_is_not_given_as_known():
    size = CacheSize()
    size.report(40_000)
    for _ in range(300):
        size.learn([Layer(0, 2000, 39_000)], 2000)
    assert (size.tokens, size.known) == (49_200, (40_000, "server"))


def test_streams_that_think_in_silence_are_not_taken_for_a_queue():
    desk = Desk(None)
    desk.ask("person", 100, is_attended=True), desk.answer("person", takes_ms=20)
    waiting, most_at_once = 64, 0
    under_way = [name for number in range(waiting) for name in desk.ask(str(number), 100, is_stream=True)]
    while under_way:
        most_at_once, desk.now = max(most_at_once, len(under_way)), desk.now + 2000
        for name in under_way:
            desk.schedule.first_token(desk.tickets[name], desk.now)
        under_way = [next_one for name in under_way for next_one in desk.answer(name, takes_ms=0)]
    assert most_at_once >= 16


def test_a_hold_leaves_time_for_the_reply_and_a_call_that_timed_out_after_one_is_not_held_again():
    desk = Desk()
    desk.ask("slow"), desk.answer("slow", takes_ms=1500), desk.ask("busy")
    assert desk.ask("hasty", timeout_ms=2000) + desk.wait(199) == []
    assert desk.wait(1) + desk.leave("hasty") + desk.ask("hasty", timeout_ms=2000) == ["hasty", "hasty"]


def test_an_idle_server_waits_a_second_at_most_for_a_session_whose_habits_are_unknown():
    desk = Desk()
    desk.ask("one"), desk.ask("two"), desk.ask("three")
    assert desk.answer("one", ends_turn=False, takes_ms=20_000) + desk.wait(1000) == ["two"]


def test_an_emptied_cache_is_no_smaller_though_its_misses_are_the_deepest_yet():
    size = CacheSize()
    size.report(1_000_000)
    hits, misses = range(20_000, 30_000, 100), [31_000, 32_000, 15_000, *range(30_000, 45_000, 1000)]
    for depth in (*hits, *misses):
        size.learn([Layer(0, 2000, depth)], 0 if depth in misses and depth not in hits else 2000)
    assert size.known == (1_000_000, "server")


def test_a_restart_is_no_sign_of_a_smaller_cache():
    size = CacheSize()
    size.report(40_000)
    for depth, cached in itertools.chain(
        zip(range(1000, 30_000, 200), itertools.repeat(2000)),
        zip(range(1000, 30_000, 2000), itertools.repeat(0)),
    ):
        size.learn([Layer(0, 2000, depth)], cached)
    assert size.known == (40_000, "server")


def test_a_server_that_misses_with_nothing_in_between_has_no_size():
    size = CacheSize()
    for depth in [9000] * 5 + [0] * 3:
        size.learn([Layer(0, 512, 0), Layer(512, 3000, depth)], 512)
    assert size.known == (None, None)


def test_the_picture_is_bounded(monkeypatch):
    monkeypatch.setattr(picture, "REMEMBERED_STRETCHES", 200)
    desk = Desk()
    for number in range(100):
        desk.ask(str(number), 1000), desk.answer(str(number))
    assert len(desk.schedule.picture._stretches) <= 200  # noqa: SLF001


arrivals = st.tuples(
    st.just("arrive"),
    st.sampled_from(["a", "b", "c", "d", "e", None]),
    st.sampled_from([0, 10, 900, 3000, 3500, 20_000]),
    st.tuples(*[st.booleans()] * 4),
    st.sampled_from([0, 500, HOLD_MS]),
)
counts = st.sampled_from([None, 0, 1, 700, 3000, 10**7])
endings = st.tuples(st.just("end"), st.integers(0, 9), st.none() | st.builds(Usage, counts, counts, counts))
steps = arrivals | endings | st.tuples(st.sampled_from(["token", "wait"]), st.integers(0, 3000))


@pytest.mark.parametrize("cache_tokens", [None, 8000])
@given(st.lists(steps, min_size=20, max_size=120))
def test_the_bounds_hold_whatever_happens(cache_tokens, script):
    schedule, now = Schedule(max_held_bytes=100_000), 0
    schedule.size.report(cache_tokens)
    deadlines, sent = {}, []

    def decide():
        for ticket in schedule.due(now):
            assert now <= deadlines.pop(ticket)  # and so it is sent once, and not after its client left
            sent.append(ticket)
        assert schedule.held == len(deadlines)
        assert sum(ticket.body_bytes for ticket in deadlines) <= 100_000
        assert now < schedule.next_due() <= min(deadlines.values(), default=math.inf)
        assert schedule.sessions <= 1 or schedule.picture.pinned <= (schedule.size.tokens or math.inf)

    def wait(until):
        nonlocal now
        while (due := schedule.next_due()) <= until:
            now = due
            decide()
        now = until

    for kind, *details in script:
        if kind == "arrive":
            name, tokens, (attended, side, stream, continues), hold_ms = details
            shape = shape_of([text("system", min(tokens, 300)), text(name or "", tokens)], 0, continues)
            ticket = Ticket(shape, hold_ms, name, "a", attended, side, stream, shape.size)
            deadlines[ticket] = now + (min(hold_ms, MAX_SIDE_HOLD_MS) if side else hold_ms)
            schedule.arrive(ticket, now)
        elif kind == "wait":
            wait(now + details[0])
        elif everyone := [*sent, *deadlines]:
            ticket = everyone[details[0] % len(everyone)]
            if kind == "token":
                schedule.first_token(ticket, now)
            else:
                sent.remove(ticket) if ticket in sent else deadlines.pop(ticket)
                ticket.ends_turn = details[0] % 2
                schedule.end(ticket, now, details[1])
        decide()

    wait(now + HOLD_MS)
    for ticket in sent:
        schedule.end(ticket, now)
    schedule.due(math.inf)
    assert (deadlines, schedule.sessions, schedule.picture.pinned) == ({}, 0, 0)
