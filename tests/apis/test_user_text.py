"""The kind of a text in the user's role goes by its shape, never by one agent's wording."""

import pytest

from agenthint_proxy.facts.history import HUMAN, RESULT
from tests.apis.reading import prompt_of


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Fix the parser.", HUMAN),
        ("Please continue.", HUMAN),
        ("<environment_context>/srv</environment_context>", HUMAN),
        ("Observation: three files", RESULT),
        ("<returncode>0</returncode>", RESULT),
        ("Observation: three files\nNew task:\nCount them.", HUMAN),
        ("[tool result]\n<feedback>Try again.</feedback>", HUMAN),
    ],
)
def test_it_is_a_tools_output_or_else_a_persons(api, text, kind):
    assert prompt_of(api, {"role": "user", "content": text}).history[:1] == kind
