"""Digests are a part of the store's format. The expected values are what release 0.2.0 gave."""

import hashlib

import pytest

from tests.apis.reading import prompt_of

MARKER, ID = {"cache_control": {"type": "ephemeral"}}, "call_0123456789abcdefghij"
TEXTS = [
    "Hello ",
    "é → 😀",
    "x" * 600,
    "é" * 300_000,
    "a<system-reminder>b</system-reminder>",
    "Observation: 3",
]
ARGUMENTS = ['{"b": 1, "a": "é"}', "", "not JSON"]
PARTS = [{"type": "text", "text": "Look", **MARKER}, {"type": "image", "source": {"data": "QUJD" * 9000}}]
SAID = [
    {"role": "system", "content": "It is 12:00. " * 50},
    *[{"role": role, "content": text} for role in ("user", "assistant") for text in TEXTS],
    {"role": "user", "content": PARTS},
]
CALLS = [(call_id, arguments) for call_id in (ID, "call_0") for arguments in ARGUMENTS]
TOOL_USE = {
    "chat": [
        *[
            {
                "role": "assistant",
                "reasoning": "So",
                "tool_calls": [{"id": each, "function": {"arguments": said}}],
            }
            for each, said in CALLS
        ],
        *[{"role": "tool", "tool_call_id": ID, "content": text} for text in TEXTS],
    ],
    "responses": [
        *[{"type": "function_call", "call_id": each, "name": "f", "arguments": said} for each, said in CALLS],
        *[{"type": "function_call_output", "call_id": ID, "output": text} for text in TEXTS],
        {"type": "mcp_approval_response", "approval_request_id": "a", "approve": True},
        {"type": "compaction", "encrypted_content": "gAAAA"},
    ],
    "messages": [
        *[
            {"role": "assistant", "content": [{"type": "tool_use", "id": each, "input": {"b": said, "a": 1}}]}
            for each, said in CALLS
        ],
        *[
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": ID, "content": text}]}
            for text in TEXTS
        ],
    ],
}
EXPECTED = {"chat": "df56cadd15ddf886", "responses": "8343d51c6d849109", "messages": "60a4638151d9a5d0"}


@pytest.mark.parametrize("api", EXPECTED)
def test_a_request_has_the_digests_that_were_stored(api):
    members = {"model": "m", "tools": [{"name": "f", "parameters": {"b": 1, "a": 2}}], "tool_choice": "none"}
    prompt = prompt_of(api, *SAID, *TOOL_USE[api], system="Be brief.", instructions="Be kind.", **members)
    outline = prompt.outline
    loose = prompt.history, prompt.system, prompt.tools, prompt.signature
    opening = outline.system.instructions, outline.system.spans, outline.tools.digests
    stored = loose, opening, outline.model, outline.messages, outline.parameters
    assert hashlib.sha256(repr(stored).encode()).hexdigest()[:16] == EXPECTED[api]
