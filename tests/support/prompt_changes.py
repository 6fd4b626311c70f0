"""Changes to a pair of requests, each with the explanation that it must get.

A change edits the pair in place. It returns what to expect, or None when the pair has no place for it.
"""

import json
import uuid
from dataclasses import dataclass, field

from agenthint_proxy.apis import APIS
from agenthint_proxy.apis.prompts import PromptReader
from agenthint_proxy.cache.ended_call import EndedCall
from agenthint_proxy.cache.explainer import explain, explain_first
from agenthint_proxy.cache.explanation import Cause
from agenthint_proxy.cache.inspector import Inspector
from agenthint_proxy.cache.openings import Openings
from agenthint_proxy.cache.provider import Provider
from agenthint_proxy.cache.traffic import Traffic
from agenthint_proxy.facts.reply import Outcome, Reply, Usage

TEXTS = ("content", "text", "output", "arguments", "input", "thinking", "reasoning_content", "summary")
SCHEMAS = ("parameters", "input_schema", "output_schema")
PARAMETERS = {
    "thinking": {"type": "enabled", "budget_tokens": 1234},
    "reasoning_effort": "minimal",
    "reasoning": {"effort": "minimal"},
    "chat_template_kwargs": {"enable_thinking": False},
    "prompt_cache_key": "another key",
    "cache_salt": "another salt",
    "tool_choice": "required",
}


@dataclass
class Pair:
    """The later request only adds to the earlier one, and the provider reports that it missed."""

    api: str
    old: dict
    new: dict
    layout: dict = field(default_factory=dict)
    """How the later one is written as JSON."""
    upstream: str = "default"
    gap_s: float = 1
    cached: int | None = 0
    is_new_session: bool = False

    def copy(self):
        return Pair(self.api, *json.loads(json.dumps([self.old, self.new])))

    def messages(self, body):
        listed = body.get("input" if self.api == "responses" else "messages")
        return listed if isinstance(listed, list) else []

    @property
    def is_whole(self):
        held = ("previous_response_id", "conversation", "thread")
        return not any(body.get(name) for body in (self.old, self.new) for name in held)

    def leading(self, body):
        roles = [message.get("role") in ("system", "developer") for message in self.messages(body)]
        return [*roles, False].index(False) if self.is_whole else 0

    def system(self, body):
        """Each string of the system text, as its holder and key."""
        top = [place for name in ("system", "instructions") if name in body for place in _strings(body, name)]
        leading = self.messages(body)[: self.leading(body)]
        return top + [place for each in leading if "content" in each for place in _strings(each, "content")]

    def history(self):
        """The places of the messages that both have, after the system text and before any prefill."""
        old = self.messages(self.old) if self.is_whole and self.messages(self.new) else []
        return range(self.leading(self.old), len(old) - bool(old and old[-1].get("role") == "assistant"))


def _strings(holder, key):
    value = holder[key]
    if isinstance(value, str):
        yield holder, key
    elif isinstance(value, list):
        for at in range(len(value)):
            yield from _strings(value, at)
    elif isinstance(value, dict):
        for name in value:
            if key == "input" or name in (*TEXTS, "tool_calls", "function"):
                yield from _strings(value, name)


def _retyped(text, at, dice):
    """One character is put in, replaced or taken out, so that the texts first differ at `at`."""
    other = dice.choice([letter for letter in "xyé字 " if letter != text[at : at + 1]])
    edits = [text[:at] + other + text[at:], text[:at] + other + text[at + 1 :]]
    if at < len(text) and text[at] != text[at + 1 : at + 2]:
        edits.append(text[:at] + text[at + 1 :])
    return dice.choice(edits)


def is_right(explanation, expected):
    found = {
        "cause": explanation.cause,
        "lost": explanation.lost_tokens,
        "part": explanation.where and explanation.where.part,
        "index": explanation.where and explanation.where.index,
    }
    for name, value in expected.items():
        if name == "offset":
            if explanation.where is None or explanation.where.offset not in value:
                return False
        elif (found[name] if name in found else getattr(explanation, name)) != value:
            return False
    return True


# What the agent changes


def upstream(pair, dice):
    pair.upstream = "other"
    return {"cause": Cause.UPSTREAM_CHANGED}


def model(pair, dice):
    pair.new["model"] = f"{pair.new.get('model')}-{dice.randrange(9)}"
    return {"cause": Cause.MODEL_CHANGED}


def summary(pair, dice):
    if len(places := pair.history()) > 3:
        note = {"role": "user", "content": f"Here is a summary of the work so far: {dice.random()}"}
        pair.messages(pair.new)[places[0] : -1] = [note]
        return {"cause": Cause.COMPACTION}
    return None


def _named_tools(pair):
    tools = [(tool, tool.get("function", tool)) for tool in pair.new.get("tools") or ()]
    return [(tool, inner) for tool, inner in tools if "name" in inner]


def _tools_changed(added=(), removed=(), edited=()):
    return {
        "cause": Cause.TOOLS_CHANGED,
        "part": "tools",
        "added": added,
        "removed": removed,
        "edited": edited,
    }


def tools_reordered(pair, dice):
    if len(tools := pair.new.get("tools") or ()) > 1:
        one, other = dice.sample(range(len(tools)), 2)
        tools.insert(other, tools.pop(one))
        return {"cause": Cause.TOOLS_REORDERED, "part": "tools"}
    return None


def tool_added(pair, dice):
    tools, tool = pair.new.get("tools") or [], {"name": "one_more"}
    tools.insert(dice.randint(0, len(tools)), {"function": tool} if pair.api == "chat" else tool)
    pair.new["tools"] = tools
    return _tools_changed(added=("one_more",))


def tool_removed(pair, dice):
    if tools := _named_tools(pair):
        tool, inner = dice.choice(tools)
        pair.new["tools"].remove(tool)
        return _tools_changed(removed=(inner["name"],))
    return None


def tool_description(pair, dice):
    if tools := _named_tools(pair):
        inner = dice.choice(tools)[1]
        text = inner.get("description") or ""
        inner["description"] = _retyped(text, dice.randint(0, len(text)), dice)
        return _tools_changed(edited=(inner["name"],))
    return None


def schema_key_order(pair, dice):
    tools = [inner for _, inner in _named_tools(pair)]
    if schemas := [(tool, name) for tool in tools for name in SCHEMAS if len(tool.get(name) or ()) > 1]:
        tool, name = dice.choice(schemas)
        tool[name] = dict(reversed(tool[name].items()))
        return _tools_changed(edited=(tool["name"],))
    return None


def _system_text(pair, body):
    return "".join(holder[key] for holder, key in pair.system(body))


def _system_changed(pair, **more):
    old, new = _system_text(pair, pair.old), _system_text(pair, pair.new)
    shorter = min(len(old), len(new))
    at = next((at for at in range(shorter) if old[at] != new[at]), shorter)
    within = range(max(0, at - max(256, shorter // 64)), at + 1)
    return {"cause": Cause.SYSTEM_CHANGED, "part": "system", "offset": within, **more}


def system_character(pair, dice):
    if places := pair.system(pair.new):
        holder, key = dice.choice(places)
        text = holder[key]
        at = dice.randint(0, len(text))
        holder[key] = _retyped(text, at, dice)
        # Next to a number or an id, either answer is fair.
        is_plain = 40 < at < len(text) - 40 and not any(map(str.isdigit, text[at - 40 : at + 40]))
        return _system_changed(pair, **({"volatile": False} if is_plain else {}))
    return None


def _system_value(pair, dice, before, after):
    if places := list(zip(pair.system(pair.old), pair.system(pair.new), strict=True)):
        chosen = dice.choice(places)
        at = dice.randint(0, len(chosen[0][0][chosen[0][1]]))
        for (holder, key), value in zip(chosen, (before, after), strict=True):
            holder[key] = f"{holder[key][:at]} {value} {holder[key][at:]}"
        return _system_changed(pair, volatile=True)
    return None


def system_clock(pair, dice):
    clocks = [
        ("Now: 2026-03-01T09:59:58Z", "Now: 2026-03-01T10:00:03Z"),
        ("It is 9:59 AM.", "It is 10:00 AM."),
        ("Today is Saturday, February 28, 2026.", "Today is Sunday, March 1, 2026."),
        ("time=1772359198.52", "time=1772359203.1"),
    ]
    return _system_value(pair, dice, *dice.choice(clocks))


def system_counter(pair, dice):
    count = dice.choice([1, 9, 42, 999])
    return _system_value(pair, dice, f"This is step {count}.", f"This is step {count + 1}.")


def system_id(pair, dice):
    return _system_value(pair, dice, *[f"run={uuid.UUID(int=dice.getrandbits(128))};" for _ in range(2)])


def parameter(pair, dice):
    name = dice.choice([name for name, value in PARAMETERS.items() if pair.old.get(name) != value])
    pair.new[name] = PARAMETERS[name]
    return {"cause": Cause.PARAMETER_CHANGED, "parameter": name}


def _edited(index):
    return {"cause": Cause.HISTORY_EDITED, "part": "message", "index": index}


def _texts_of_history(pair, body):
    return [(index, *place) for index in pair.history() for place in _strings(pair.messages(body), index)]


def message_character(pair, dice):
    if places := _texts_of_history(pair, pair.new):
        index, holder, key = dice.choice(places)
        holder[key] = _retyped(holder[key], dice.randint(0, len(holder[key])), dice)
        return _edited(index)
    return None


def reminder_dropped(pair, dice):
    if places := _texts_of_history(pair, pair.old):
        index, holder, key = dice.choice(places)
        holder[key] += "<system-reminder>Keep the list of tasks up to date.</system-reminder>"
        return _edited(index)
    return None


def message_dropped(pair, dice):
    messages = pair.messages(pair.new)
    roles = [message.get("role") or message.get("type") for message in messages] + [None]
    # With a like message after it, the gap would show later, or join the system text.
    if places := [
        at for at in pair.history() if roles[at + 1] not in (roles[at], "system", "developer", None)
    ]:
        del messages[index := dice.choice(places)]
        return _edited(index)
    return None


# What the provider does


def _without_markers(value):
    if isinstance(value, dict):
        for name in ("cache_control", "prompt_cache_retention"):
            value.pop(name, None)
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _without_markers(each)


def _asks_for_caching(pair):
    _without_markers([pair.old, pair.new])
    pair.old["cache_control"] = pair.new["cache_control"] = {"type": "ephemeral"}


def no_marker(pair, dice):
    _without_markers([pair.old, pair.new])
    return {"cause": Cause.NO_CACHE_MARKER} if pair.api == "messages" else None


def long_gap(pair, dice):
    _asks_for_caching(pair)
    pair.gap_s = dice.uniform(301, 550)
    return {"cause": Cause.EXPIRED}


def miss(pair, dice):
    _asks_for_caching(pair)
    pair.gap_s = dice.uniform(0, 299)
    return {"cause": Cause.PROVIDER_MISSED}


def hit_despite_a_change(pair, dice):
    dice.choice([tool_added, system_character, parameter, message_character])(pair, dice)
    pair.cached = 10**6
    return {"cause": Cause.NONE, "lost": 0}


# Between sessions


def _new_session(pair, at_least):
    """The strings of a long system text in two first calls, or nothing."""
    _asks_for_caching(pair)
    pair.is_new_session = True
    if len(_system_text(pair, pair.old)) < at_least:
        return []
    return list(zip(pair.system(pair.old), pair.system(pair.new), strict=True))


def id_opens_each_session(pair, dice):
    if places := _new_session(pair, 5000):
        for (holder, key), ticket in zip(places[0], dice.sample([7, 42, 981, 20_310], 2), strict=True):
            holder[key] = f"Ticket T-{ticket}. {holder[key]}"
        return {"cause": Cause.PREFIX_NOT_SHARED, "part": "system", "offset": [0], "volatile": True}
    return None


def tools_in_each_sessions_own_order(pair, dice):
    if _new_session(pair, 5000) and tools_reordered(pair, dice):
        return {"cause": Cause.PREFIX_NOT_SHARED, "part": "tools"}
    return None


def id_ends_each_sessions_system_text(pair, dice):
    if places := _new_session(pair, 5000):
        for (holder, key), ticket in zip(places[-1], dice.sample(range(10**6), 2), strict=True):
            holder[key] += f" Ticket T-{ticket}."
        return {"cause": Cause.FIRST_CALL}
    return None


def unrelated_session(pair, dice):
    if places := _new_session(pair, 2000):
        for _, (holder, key) in places:
            holder[key] = " ".join(dice.sample(words := holder[key].split(" "), len(words)))
        return {"cause": Cause.FIRST_CALL}
    return None


# What is no change. Nothing is reported, so that only the comparison speaks.


def _harmless(pair):
    pair.cached = None
    return {"cause": Cause.NONE, "lost": None}


def spacing_and_escapes(pair, dice):
    layouts = [{"indent": 2}, {"separators": (",", ":")}, {"indent": "\t", "separators": (" ,", " : ")}]
    pair.layout = dice.choice(layouts) | {"ensure_ascii": False}
    return _harmless(pair)


def _shuffled(value, dice):
    if isinstance(value, list):
        return [_shuffled(each, dice) for each in value]
    if not isinstance(value, dict):
        return value
    names = dice.sample(list(value), len(value))
    return {name: value[name] if name in SCHEMAS else _shuffled(value[name], dice) for name in names}


def key_order(pair, dice):
    pair.new = _shuffled(pair.new, dice)
    return _harmless(pair)


def string_or_array(pair, dice):
    kind = "input_text" if pair.api == "responses" else "text"
    for holder in [pair.new, *pair.messages(pair.new)]:
        for name in ("system", "content", "output"):
            match holder.get(name) if dice.random() < 0.7 else None:
                case str(text):
                    holder[name] = [{"type": kind, "text": text}]
                case [{"text": str(text)}]:
                    holder[name] = text
    return _harmless(pair)


def marker_moved(pair, dice):
    string_or_array(pair, dice)
    _without_markers(pair.new)
    lists = [
        pair.new.get("tools"),
        pair.new.get("system"),
        *[m.get("content") for m in pair.messages(pair.new)],
    ]
    blocks = [block for listed in lists if isinstance(listed, list) for block in listed]
    for block in dice.sample(blocks, min(4, len(blocks))):
        block["cache_control"] = {"type": "ephemeral"}
    return _harmless(pair)


def unrendered_members(pair, dice):
    pair.new |= {"temperature": dice.random(), "metadata": {"trace": str(dice.random())}}
    for message in pair.messages(pair.new):
        message["__source"] = dice.random()
        if "role" in message:
            message |= dice.choice([{"name": "helper"}, {"refusal": None}, {}])
        if pair.api == "responses" and (message.get("role") or "call_id" in message):
            message |= {"id": f"item_{dice.getrandbits(64)}", "status": "completed"}
    return _harmless(pair)


CHANGES = (
    upstream,
    model,
    summary,
    tools_reordered,
    tool_added,
    tool_removed,
    tool_description,
    schema_key_order,
    system_character,
    system_clock,
    system_counter,
    system_id,
    parameter,
    message_character,
    reminder_dropped,
    message_dropped,
    no_marker,
    long_gap,
    miss,
    hit_despite_a_change,
    id_opens_each_session,
    tools_in_each_sessions_own_order,
)
HARMLESS = (
    spacing_and_escapes,
    key_order,
    string_or_array,
    marker_moved,
    unrendered_members,
    id_ends_each_sessions_system_text,
    unrelated_session,
)


class Judge:
    """Reads and explains pairs as the proxy does, with readers that remember from one pair to the next."""

    TOKENS = 10_000

    def __init__(self):
        self._readers = {api.name: PromptReader(api, 100_000) for api in APIS}

    def explain(self, pair):
        provider, traffic, openings = Provider.of(pair.api, None), Traffic(), Openings()
        provider.cache_apart = False

        def ended(earlier, body, layout, upstream, at, cached):
            prompt = self._readers[pair.api].read(json.dumps(body, **layout).encode())
            tokens = prompt.outline.size // 4 if pair.is_new_session else self.TOKENS + 100 * bool(at)
            reply = Reply(Outcome.COMPLETE, usage=Usage(tokens, cached=cached and min(cached, tokens - 100)))
            details = Inspector().details(prompt, earlier)
            return EndedCall("s", prompt.outline, details, upstream, provider, traffic, at, at, reply)

        _, earlier = explain_first(ended(None, pair.old, {}, "default", 0, None), openings)
        later = pair.new, pair.layout, pair.upstream, pair.gap_s * 1000, pair.cached
        if pair.is_new_session:
            return explain_first(ended(None, *later), openings)[0]
        return explain(earlier, ended(earlier, *later))[0]
