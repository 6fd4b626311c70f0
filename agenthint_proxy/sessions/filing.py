"""Files a session under everything by which its words may come back."""

from agenthint_proxy.facts.history import FROM_AGENT, TEXT
from agenthint_proxy.facts.ids import name_from
from agenthint_proxy.facts.reply import Reply
from agenthint_proxy.facts.request import Prompt
from agenthint_proxy.sessions.index import Index
from agenthint_proxy.sessions.phrases import mark, opening_mark, telling_marks
from agenthint_proxy.sessions.session import Call, Session

REPLY_MARKS = 6
ERRANDS, ERRAND_MARKS = 16, 4
SUMMARY_PATIENCE = 8  # calls; some agents summarise in the background while they go on
HANDOFF_TOOLS = ("transfer_to_", "handoff")


def file_past(index: Index, session: Session, prompt: Prompt) -> None:
    """The session comes with a history, which its summary call will quote."""
    for kind, text in prompt.source.opening() + prompt.latest:
        if kind in FROM_AGENT or kind == TEXT:
            index.file_phrases(session, opening_mark(text))


def file_request(index: Index, session: Session, call: Call, prompt: Prompt) -> None:
    index.file_call(session)
    if session.handoff:
        index.file_handoff(session, ())
    if session.last_words:
        index.file_last_words(session, ())
    if session.summaries and (call.rewrote or call.index > session.summarised_at + SUMMARY_PATIENCE):
        index.file_summaries(session, ())
    if prompt.latest and prompt.latest[-1][0] in FROM_AGENT:
        index.file_phrases(session, opening_mark(prompt.latest[-1][1]))


def file_reply(index: Index, session: Session, reply: Reply) -> None:
    index.file_reply(session, reply.digests + reply.response)
    index.file_phrases(session, opening_mark(reply.text))
    if not reply.tool_calls:
        index.file_last_words(session, telling_marks(reply.text, REPLY_MARKS))
        return
    errands: list[int] = []
    for tool in reply.tool_calls[:ERRANDS]:
        errands += (mark(name_from(tool.call_id)), *telling_marks(tool.arguments, ERRAND_MARKS))
    index.file_errands(session, tuple(errands))
    if reply.tool_calls[0].name.startswith(HANDOFF_TOOLS):
        index.file_handoff(session, session.phrases[:1])


def file_summary(index: Index, session: Session, reply: Reply) -> None:
    """Phrases that it only repeats from the conversation come back in any case, and prove nothing."""
    marks = tuple([each for each in telling_marks(reply.text, REPLY_MARKS) if each not in session.phrases])
    index.file_summaries(session, session.summaries + marks)
    session.summarised_at = session.call_index
