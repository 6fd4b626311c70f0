"""Tells tool output from a person's words, where a client sends both as text in the user's role.

The kind goes into the text's digest, so these patterns are a part of the store's format. Only the
two ends of a text are searched.
"""

import re

from agenthint_proxy.facts.history import HUMAN, RESULT

HEAD, ENDING = 200, 4000

_TOOL_OUTPUT = re.compile(
    r"""(?ix)
      < (return_?code | exit_?code | observation | output | stdout | result | (tool|function)[\w-]*) [\s>]
    | (observation|exit\s?code|code\ output|(tool|command|execution|function)\ (result|output|response))s?
      (\ (of|for|from)\ [^\n:]{1,60})? :
    | \[ (tool\ result | [^\n]{1,150}\]\ result:)
    | call\ id:"""
)
# A client that merges neighbouring messages puts a person's words after a tool's output.
PERSON_TAG = re.compile(r"<(user_(message|query|input)|feedback|answer)>")
_NEW_TASK = "\nNew task:\n"


def kind_of_user_text(text: str) -> bytes:
    if not _TOOL_OUTPUT.match(text[:HEAD]):
        return HUMAN
    ending = text[-ENDING:]
    return HUMAN if PERSON_TAG.search(ending) or _NEW_TASK in ending else RESULT
