import pytest

from agenthint_proxy.cache.explanation import Cause, Explanation, Where
from agenthint_proxy.cache.remedies import how_to_get_usage, remedy


def test_each_cause_has_its_own_line_even_with_no_place():
    lines = {remedy(Explanation(cause)) for cause in Cause}
    assert len(lines) == len(Cause)
    assert not any("\n" in line or "None" in line for line in lines)


@pytest.mark.parametrize(
    ("explanation", "words"),
    [
        (
            Explanation(Cause.SYSTEM_CHANGED, where=Where("system", offset=4000), volatile=True),
            "near character 4,000, at what looks like a clock",
        ),
        (Explanation(Cause.SYSTEM_CHANGED, where=Where("system", offset=0)), "near the start: keep that"),
        (Explanation(Cause.HISTORY_EDITED, where=Where("message", 0)), "message 0 is edited"),
        (Explanation(Cause.PARAMETER_CHANGED, parameter="thinking"), "thinking changes"),
        (
            Explanation(Cause.TOOLS_CHANGED, added=tuple("abcde"), removed=("f",)),
            "c and 2 more added; f removed",
        ),
        (Explanation(Cause.TOOLS_CHANGED, edited=("bash",)), "(bash edited): keep each description"),
    ],
)
def test_a_remedy_names_the_place(explanation, words):
    assert words in remedy(explanation)


def test_only_apis_with_stream_options_are_told_to_send_them():
    assert "include_usage" in how_to_get_usage("chat", has_usage=False)
    assert "include_usage" not in how_to_get_usage("messages", has_usage=False)
    assert "include_usage" not in how_to_get_usage("chat", has_usage=True)
