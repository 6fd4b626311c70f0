"""Where a new session comes from: a fork of another, or a sub-agent that another has started."""

from agenthint_proxy.facts.history import DIGEST_SIZE
from agenthint_proxy.facts.phrases import sample_phrases
from agenthint_proxy.matching.alignment import is_busy, latest_call
from agenthint_proxy.matching.evidence import Evidence
from agenthint_proxy.matching.quotes import Quote
from agenthint_proxy.matching.steps import Match
from agenthint_proxy.sessions.session import FORK, SPAWN, Lineage, Session

TASK_PHRASES = 2  # a person may well type the command that another session has just run


def delegators(evidence: Evidence) -> list[Session]:
    """The sessions whose recent tool calls a first request repeats most."""
    if evidence.prompt.has_history:
        return []
    counts = [(task_phrases(evidence, quote), quote.session) for quote in evidence.quotes]
    most = max([count for count, _ in counts], default=0)
    return [session for count, session in counts if count and count == most]


def task_phrases(evidence: Evidence, quote: Quote) -> int:
    """How many phrases of the request the session's model has written as a task for another."""
    session, call, prompt = quote.session, latest_call(quote.session), evidence.prompt
    if not (quote.arguments and evidence.is_live(session)):
        return 0
    # A model often repeats its own task in a tool call, and other runs have that task too.
    kept, said = session.fingerprints, evidence.phrases.by_user
    repeated = said.intersection(kept.arguments)
    passes_on_its_question = call.tools != prompt.tools and not repeated.isdisjoint(kept.questions[:1])
    if evidence.begins_like(session) and not passes_on_its_question:
        return 0
    is_same_agent = evidence.has_same_system_and_tools(call)
    # A template may begin with what differs from task to task.
    shares_its_brief = not said.isdisjoint(kept.task)
    may_be_typed = is_same_agent or not (is_busy(session) or evidence.follows_at_once(session))
    if not repeated or (is_same_agent and shares_its_brief):
        return 0
    count = len(repeated - evidence.phrases.in_commands)
    return 0 if may_be_typed and count < TASK_PHRASES else count


def signs_of_a_task(evidence: Evidence, session: Session) -> int:
    """That the last message is a task from its tool calls: it begins as one does, and repeats more of it."""
    prompt, arguments = evidence.prompt, set(session.fingerprints.arguments)
    if not (prompt.ends_in_user_text and arguments and evidence.is_live(session)):
        return 0
    if prompt.history[-DIGEST_SIZE:] in latest_call(session).history:  # the model passed a question on
        return 0
    begins = not arguments.isdisjoint(sample_phrases(prompt.last_text, 1))
    return begins + (len(evidence.phrases.of(prompt.last_two[-1]) & arguments) >= TASK_PHRASES)


def _is_another_member(evidence: Evidence, origin: Session) -> bool:
    """In a group chat, an agent with its own system prompt and tools is shown what another has said."""
    is_another = evidence.has_other_system_and_tools(latest_call(origin))
    return is_another and not evidence.prompt.partial and not evidence.alignment(origin).unique_ids


def lineage_of(evidence: Evidence, match: Match, may_trust_declared: bool) -> Lineage:
    """For a session's first call. What is declared, by a header or an earlier event, comes first."""
    declared, prompt, origin = evidence.declared, evidence.prompt, match.parent
    known = match.session.lineage if match.session else Lineage()
    parent_id, relation = known.parent_id, known.relation
    namesake = evidence.candidates.by_id(declared.possible_parent_id) if declared.possible_parent_id else None
    if may_trust_declared and declared.parent_id and declared.parent_id != declared.session_id:
        parent_id, relation = declared.parent_id, declared.relation or relation
    elif not parent_id and namesake and namesake.status.tools:
        parent_id, relation = namesake.id, SPAWN
    elif origin and not parent_id and not _is_another_member(evidence, origin):
        parent_id, relation = origin.id, SPAWN if signs_of_a_task(evidence, origin) else FORK
    elif not parent_id and len(found := delegators(evidence)) == 1:
        parent_id, relation = found[0].id, SPAWN
    if not parent_id:
        return Lineage()
    fork_point = known.fork_point
    if origin and origin.id == parent_id and match.inherited:
        fork_point = prompt.source.messages_holding(match.inherited)
    relation = relation or (FORK if evidence.replied or prompt.previous else SPAWN)
    return Lineage(parent_id, relation, fork_point)
