"""Words that several of these tests use."""

from agenthint_proxy.prediction.statistics import LATENCY, POOLED
from tests.support.wire import Result, Said, User

TASK = "Find the bug in the parser"
SUMMARY = "The parser dropped the last token.\nA fix is half written in parse.py."
LONG_ORDER = (
    "Create a detailed summary of the conversation so far. " + "Keep all that the user has asked for. " * 12
)


def paragraphs(count, about="the parser"):
    return "\n".join(f"Here is remark number {number} about {about}." for number in range(count))


def transcript(history):
    labels = {User: "User", Said: "Assistant", Result: "Tool result"}
    return "\n\n".join(f"[{labels[type(entry)]}]: {entry.text}" for entry in history)


def samples(proxy):
    """How many replies the statistics have learned from."""
    [learned] = proxy.tracker.statistics.values()
    return len(learned.series[LATENCY, POOLED])
