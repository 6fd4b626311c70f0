"""Prompts of text or token ids, sent to `/completions`."""

import json
import random

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from multidict import CIMultiDict

from agenthint_proxy.apis import completions
from agenthint_proxy.apis.completions import CompletionReader
from agenthint_proxy.store.session_format import dump_session
from tests.support import wire
from tests.support.provider import Received, streaming

PATH = "/v1/completions"
FORMS = ("text", "ids", "named ids", "ids in, text out")
TOLD_APART = FORMS[:3]
dice = random.Random(0)


def tokens(count):
    return dice.choices(range(150_000), k=count)


def words(ids):
    return "".join(f" w{each}" for each in ids)


def choice(form, said, index=0, finish_reason="stop"):
    named = {"tokens": [f"token_id:{each}" for each in said]} if form == "named ids" else None
    ids = said if form == "ids" else None
    return {"index": index, "text": words(said), "token_ids": ids, "logprobs": named} | {
        "finish_reason": finish_reason
    }


def chunks(choices, stream=False):
    if not stream:
        return [json.dumps({"choices": choices, "usage": {"completion_tokens": 3}}).encode()]
    return [*[wire.event({"choices": [each]}) for each in choices], b"data: [DONE]\n\n"]


async def begin(world, prompt, headers=None, **members):
    body = json.dumps({"model": "m", "prompt": prompt, **members}).encode()
    added, observation = await world.observer.observe(completions.API, CIMultiDict(headers or {}), body, None)
    sent = Received("POST", PATH, added, body)

    def finish(*choices, status=200):
        if observation:
            observation.reply_started(status, {})
            for chunk in chunks(choices, members.get("stream")):
                observation.take(chunk)
            observation.end()
        assert not world.log.faults, world.log.last_fault
        return sent

    sent.finish = finish
    return sent


async def send(world, prompt, reply, **members):
    return (await begin(world, prompt, **members)).finish({"text": reply, "finish_reason": "stop"})


class Rollout:
    def __init__(self, world, form, history, **members):
        self.world, self.form, self.history, self.members = world, form, list(history), members

    def copy(self, keep=None, **members):
        return Rollout(self.world, self.form, self.history[:keep], **self.members | members)

    async def begin(self, **members):
        prompt = words(self.history) if self.form == "text" else self.history
        return await begin(self.world, prompt, **self.members | members)

    def finish(self, sent, said=None, observed=None):
        said = said or tokens(12)
        self.history += said + (observed or tokens(20))
        if self.members.get("stream"):
            return sent.finish(choice(self.form, said[:2], 0, None), choice(self.form, said[2:]))
        return sent.finish(choice(self.form, said))

    async def call(self, said=None, observed=None, **members):
        return self.finish(await self.begin(**members), said, observed)

    async def run(self, calls):
        return [await self.call() for _ in range(calls)][-1]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("form", FORMS)
async def test_a_rollout_keeps_its_id_and_only_its_first_call_opens_a_turn(world, form, stream):
    """`extended_prompt`: SkyRL at 01dc9de sends vLLM each step as token ids (remote_inference_engine.py)."""
    rollout = Rollout(world, form, tokens(30), stream=stream)
    sent = [await rollout.call(observed=tokens(length)) for length in (1, 9, 700, 12_000, 3, 3)]
    assert [(each.id, each.counters) for each in sent] == [(sent[0].id, (n, 0)) for n in range(1, 7)]
    assert [each.level for each in sent] == [3, 2, 2, 2, 2, 2]
    assert "range" not in sent[0].hint["cache_control"][0]


@pytest.mark.parametrize("form", FORMS)
async def test_rollouts_of_one_prompt_in_lockstep_each_keep_one_id(world, form):
    task, same_start, ids = tokens(900), tokens(40), []
    rollouts = [Rollout(world, form, task) for _ in range(64)]
    for number in range(1, 4):
        order = dice.sample(range(64), 64)
        sent = {at: await rollouts[at].begin() for at in order}
        for at in reversed(order):
            rollouts[at].finish(sent[at], [*same_start, at])
        assert {(each.counters, each.parent) for each in sent.values()} == {((number, 0), None)}
        ids.append([sent[at].id for at in range(64)])
    assert len(set(ids[0])) == len(world.tracker.registry) == 64
    assert ids[1] == ids[2]
    assert ids[0] == ids[1] or form not in TOLD_APART


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("greedy", [False, True])
async def test_rollouts_that_run_at_their_own_pace_get_no_wrong_index(world, form, greedy):
    task = tokens(50)
    calls = {Rollout(world, form, task): (0, None) for _ in range(32)}
    for rollout in dice.choices(list(calls), k=300):
        number, sent = calls[rollout]
        if sent:
            rollout.finish(sent, *[[number, 7], [8, 9]] * greedy)
            calls[rollout] = number, None
        else:
            calls[rollout] = number + 1, (sent := await rollout.begin())
            assert (sent.counters, sent.parent) == ((number + 1, 0), None)


@pytest.mark.parametrize("form", FORMS)
async def test_tasks_with_one_long_beginning_are_neither_one_session_nor_forks(world, form, monkeypatch):
    system, by_keys, fetched = tokens(700), world.tracker.sessions.index.by_keys, []

    def counting(keys, instructions):
        found = by_keys(keys, instructions)
        fetched[-1] += len(keys) + sum(map(len, found.values()))
        return found

    rollouts = [Rollout(world, form, [*system, 200_000 + n, *tokens(n % 5), 1]) for n in range(200)]
    first = [await rollout.call() for rollout in rollouts]
    assert {(each.counters, each.parent) for each in first} == {((1, 0), None)}
    monkeypatch.setattr(world.tracker.sessions.index, "by_keys", counting)
    for rollout, before in zip(rollouts, first, strict=True):
        fetched.append(0)
        assert ((sent := await rollout.call()).id, sent.counters) == (before.id, (2, 0))
    assert max(fetched) < 300


@pytest.mark.parametrize("form", TOLD_APART)
async def test_a_task_that_begins_with_another_tasks_whole_prompt_is_its_own(world, form):
    short = Rollout(world, form, tokens(30))
    longer = Rollout(world, form, short.history + tokens(30))
    first, other = await short.call(), await longer.call()
    assert (other.id != first.id, other.counters, other.parent) == (True, (1, 0), None)
    assert (await short.call()).id == first.id


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("overlapping", [False, True])
async def test_two_continuations_of_one_prompt_are_a_session_and_its_fork(world, form, overlapping):
    rollout = Rollout(world, form, tokens(30))
    first = await rollout.call()
    fork = rollout.copy(keep=-5)
    second = await rollout.begin()
    if not overlapping:
        rollout.finish(second)
    forked = await fork.call()
    assert (second.id, forked.parent, forked.counters, forked.level) == (first.id, first.id, (1, 0), 2)
    assert ((sent := await fork.call()).id, sent.counters) == (forked.id, (2, 0))


async def test_a_fork_of_a_fork_names_the_nearer_one_and_an_old_point_still_has_a_parent(world):
    root = Rollout(world, "ids", tokens(30))
    first = await root.run(20)
    fork = root.copy(keep=30 + 5 * 32 - 3)
    assert (forked := await fork.call()).parent == first.id
    await fork.call()
    assert (await fork.copy(keep=-40).call()).parent == forked.id


async def test_a_fork_after_rollouts_that_were_equal_at_first_names_its_own_parent_or_none(world):
    rollouts = [Rollout(world, "ids", [1, 2, 3]) for _ in range(2)]
    for rollout in rollouts:
        await rollout.call([4, 5])
    ids = [(await rollout.run(4)).id for rollout in rollouts]
    assert (await rollouts[0].copy(keep=-70).call()).parent == ids[0]
    assert (await Rollout(world, "ids", [1, 2, 3, 4, 5, 6]).call()).parent is None


@pytest.mark.parametrize("form", TOLD_APART)
@pytest.mark.parametrize("stream", [False, True])
async def test_each_further_choice_that_goes_on_is_a_fork(world, form, stream):
    task, said = Rollout(world, form, tokens(30)), [tokens(9) for _ in range(3)]
    first = await task.begin(n=3, stream=stream)
    first.finish(*[choice(form, each, at) for at, each in enumerate(said)])
    sent = [await Rollout(world, form, [*task.history, *each, 5]).call() for each in reversed(said)]
    assert [(each.id == first.id, each.parent) for each in sent] == [(True, None), *[(False, first.id)] * 2]


@pytest.mark.parametrize("form", FORMS)
async def test_a_retry_repeats_the_index_and_a_resampled_step_is_the_next_call(world, form):
    rollout, sent = Rollout(world, form, tokens(30)), []
    for _ in range(2):
        sent += [(await rollout.begin()).finish(status=503), await rollout.call()]
    sent += [await rollout.begin(), await rollout.copy().call(headers={"x-stainless-retry-count": "1"})]
    sent.append(await rollout.call())
    assert [(each.id, each.counters[0]) for each in sent] == [(sent[0].id, n) for n in (1, 1, 2, 2, 3, 3, 4)]


async def test_a_rollout_that_the_server_aborts_goes_on_from_its_partial_reply(world):
    first = (await begin(world, [1, 2, 3])).finish(choice("ids", [4, 5], finish_reason="abort"))
    assert ((sent := await begin(world, [1, 2, 3, 4, 5])).id, sent.counters) == (first.id, (2, 0))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("limit", [0, 1])
async def test_scoring_a_known_prompt_is_a_side_call(world, form, limit):
    rollout = Rollout(world, form, tokens(30))
    assert (await Rollout(world, form, tokens(20)).call(max_tokens=limit)).level == 3
    first = await rollout.call()
    scored = await rollout.copy(keep=42).call(max_tokens=limit, echo=True)
    assert (scored.id, scored.counters, scored.level) == (first.id, (1, 0), 1)
    assert ((sent := await rollout.call()).id, sent.counters) == (first.id, (2, 0))


@pytest.mark.parametrize("repeated", ["Task: é\n", ""], ids=["echoed", "left out beside token ids"])
async def test_an_echo_is_no_part_of_the_reply(world, repeated):
    ids = [(await send(world, "Task: é\n", f"{repeated}go {n}", echo=True)).id for n in range(3)]
    assert [(await send(world, f"Task: é\ngo {n}\nSeen.", "on")).id for n in range(3)] == ids


@pytest.mark.parametrize(
    ("opening", "reply", "kept"),
    [
        ("", " act {}\n\n", "act {}"),
        ("", "<think>Hmm.</think>\n\nact {}", "act {}"),
        ("<think>\n", "Hmm.\n</think>\n\nact {}", "act {}"),
        ("<think>\n", "Hmm.\n</think>\n\nact {}", "<think>\nHmm.\n</think>\n\nact {}"),
        ("<think>\n\n</think>\n\n", "act {}", "act {}"),
        ("", "act {} on the left door\nObservation: made up", "act {} on the left door"),
    ],
)
async def test_a_reply_may_come_back_trimmed_or_without_its_reasoning(world, opening, reply, kept):
    task = "<user>Leave the maze<assistant>\n"
    ids = [(await send(world, task + opening, reply.format(n))).id for n in range(12)]
    assert [(await send(world, f"{task}{kept.format(n)}<user>A wall", "on")).id for n in range(12)] == ids


async def test_a_reply_may_come_back_without_its_stop_token(world):
    ids = [(await begin(world, [1])).finish(choice("ids", [*[7] * 20, n, 2])).id for n in range(12)]
    assert [(await begin(world, [1, *[7] * 20, n, 99])).id for n in range(12)] == ids


async def test_a_rollout_whose_session_another_has_taken_is_no_fork(world):
    for n in range(2):
        await send(world, "Task\n", f"I will open door number {n}")
    sent = [await send(world, f"Task\nI will open door{rest}\nSeen", "on") for rest in ("", " number 1")]
    assert [(each.counters, each.parent) for each in sent] == [((2, 0), None)] * 2


async def test_once_under_way_a_rollout_may_replace_its_reply(world):
    rollout = Rollout(world, "ids", tokens(30))
    first = await rollout.run(2)
    rollout.history[-32:] = tokens(32)
    assert ((sent := await rollout.call()).id, sent.counters) == (first.id, (3, 0))


async def test_under_a_declared_id_only_a_lost_history_raises_the_epoch(world):
    rollout = Rollout(world, "ids", tokens(300), headers={"X-Agent-Session": "r"})
    sent = [await rollout.call(), await rollout.call(), (await rollout.begin()).finish(status=500)]
    sent.append(await rollout.call())
    del rollout.history[-34:-32]  # the template's opening of the reply
    sent.append(await rollout.call())
    del rollout.history[-70:]  # back to an earlier step
    sent.append(await rollout.call())
    del rollout.history[300:332]  # a window slides
    sent.append(await rollout.call())
    rollout.history = tokens(10)
    sent.append(await rollout.call())
    assert [each.counters for each in sent] == [*[(n, 0) for n in (1, 2, 3, 3, 4, 5)], (6, 1), (7, 2)]
    forked = await rollout.call(headers={"X-Agent-Session": "other"})
    assert (forked.id, forked.parent) == ("other", "r")


async def test_a_template_may_change_how_it_opened_the_reply_under_a_declared_id(world):
    rollout = Rollout(world, "ids", tokens(300), headers={"X-Agent-Session": "r"})
    await rollout.call()
    del rollout.history[298:300]
    assert (await rollout.call()).counters == (2, 0)


async def test_only_the_nearest_few_earlier_prompts_are_tried(world):
    prompt = tokens(40)
    first = (await begin(world, prompt[:10])).finish(choice("ids", prompt[10:12]))
    for length in range(30, 22, -1):
        (await begin(world, prompt[:length], {"X-Agent-Session": f"s{length}"})).finish(choice("ids", [0]))
    assert (await begin(world, prompt)).id != first.id


@pytest.mark.parametrize("prompt", [["One", "Two"], [[1, 2], [3]]])
async def test_several_prompts_belong_to_no_one_session(world, prompt):
    assert (await begin(world, prompt)).hint is None
    assert world.observer.shared.counters.last_skip == "several_prompts"


@pytest.mark.parametrize("prompt", [None, "", [], [[]], [""], 7, {"a": 1}, [None], [[[1]]]])
async def test_a_prompt_of_no_known_shape_is_skipped(world, prompt):
    assert ((await begin(world, prompt)).finish().hint, len(world.tracker.registry)) == (None, 0)


@given(st.sampled_from([1, 50, 5000, 12_000]), st.sampled_from([None, 0, 3]), st.booleans(), st.booleans())
def test_spacing_batching_and_other_members_change_no_hash(count, indent, batched, decoy):
    ids, reader = tokens(count), CompletionReader()
    plain = reader.read(json.dumps({"prompt": ids}, separators=(",", ":")).encode())
    members = {"metadata": {"prompt": [9, 9]} if decoy else 0, "prompt": [ids] if batched else ids}
    for _ in range(2):
        read = reader.read(json.dumps(members, indent=indent).encode())
        assert read.flat.whole() == plain.flat.whole()
        assert read.flat.data[:] == "".join(f"{each}," for each in ids).encode()


async def test_a_long_prompt_is_read_once_and_leaves_little_behind(world, monkeypatch):
    rollout, slices_read = Rollout(world, "ids", tokens(100_000)), []
    first = await rollout.call()
    extend = completions.extend_chain
    monkeypatch.setattr(completions, "extend_chain", lambda *both: slices_read.append(extend(*both)))
    assert (await rollout.call()).id == first.id
    assert len(slices_read) <= 1

    rollout = Rollout(world, "ids", tokens(10))
    last = await rollout.run(40)
    for each in (first, last):
        assert len(dump_session(world.tracker.registry.get(each.id))) < 1000


@pytest.mark.filterwarnings("ignore:deprecated")
async def test_a_real_client_goes_on_after_a_restart(start, provider):
    async def complete(world, prompt, said):
        provider.answers.append(streaming(*chunks([choice("ids", said)], stream=True)))
        async with openai.AsyncOpenAI(base_url=f"{world.url}/v1", api_key="none") as client:
            async for chunk in await client.completions.create(model="m", prompt=prompt, stream=True):
                assert chunk.choices[0].text == words(said)
        return provider.received[-1]

    world, task = await start(), tokens(2000)
    ids = [(await complete(world, task, [n, 2])).id for n in range(3)]
    await world.stop()
    world = await start()
    sent = [await complete(world, [*task, n, 2, 50], [3]) for n in range(3)]
    assert [(each.id, each.counters) for each in sent] == [(each, (2, 0)) for each in ids]


async def test_a_declared_retry_that_repeats_nothing_is_a_first_call(world):
    assert (await begin(world, [1, 2], {"x-stainless-retry-count": "1"})).counters == (1, 0)


async def test_a_declared_id_may_retry_overlap_go_back_and_follow_a_chat_without_an_epoch(world):
    headers = {"X-Agent-Session": "r"}
    await world.talk(headers=headers).ask("Hello")
    rollout = Rollout(world, "ids", tokens(300), headers=headers)
    sent = [await rollout.call(), await rollout.call(), await rollout.copy(keep=300).begin()]
    sent.append(await rollout.copy(keep=300).begin(headers=headers | {"x-stainless-retry-count": "1"}))
    sent.append(await begin(world, tokens(10), headers))
    assert [each.counters for each in sent] == [(n, 0) for n in (2, 3, 4, 4, 5)]


async def test_going_back_under_a_declared_id_needs_no_reply_in_token_ids(world):
    rollout = Rollout(world, "ids in, text out", tokens(300), headers={"X-Agent-Session": "r"})
    await rollout.run(3)
    assert (await rollout.copy(keep=320).call()).counters == (4, 0)


async def test_the_first_reply_to_a_resampled_step_may_go_on_as_a_fork(world):
    rollout = Rollout(world, "ids", tokens(30))
    first = await rollout.call()
    again = rollout.copy()
    await rollout.call()
    await again.call()
    assert ((await rollout.call()).parent, (await again.call()).id) == (first.id, first.id)
