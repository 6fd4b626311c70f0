"""Takes from a request's text what its explanation will need, since the text is gone when the call ends."""

from agenthint_proxy.apis import inspection
from agenthint_proxy.apis.request_text import RequestText
from agenthint_proxy.cache.difference import edited_messages
from agenthint_proxy.cache.openings import ENTRY_BYTES, REMEMBERED_BYTES, SHORTEST_OPENING
from agenthint_proxy.facts.details import NO_DETAILS, Details
from agenthint_proxy.facts.outline import Outline, SentPrompt
from agenthint_proxy.facts.recent import Recent
from agenthint_proxy.facts.request import Prompt


class Inspector:
    def __init__(self) -> None:
        self._by_system_text: Recent[Details] = Recent(
            REMEMBERED_BYTES // 2, lambda details: sum(map(len, details.sentences)), ENTRY_BYTES
        )

    def details(self, prompt: Prompt, earlier: SentPrompt | None) -> Details:
        """Raises Unreadable when a message is not what its API says."""
        new, text = prompt.outline, prompt.source
        if prompt.flat and earlier and earlier.outline.flat:
            return Details(extends_flat=prompt.flat.starts_with(earlier.outline.flat))
        if not (new and isinstance(text, RequestText)):
            return NO_DETAILS
        if earlier:
            may_differ = earlier.reply or not new.messages.startswith(earlier.outline.messages)
            return _of_follow_up(earlier, new, text) if may_differ else NO_DETAILS
        if new.opening_size < SHORTEST_OPENING:
            return NO_DETAILS
        known, key = self._by_system_text, hash(new.system.spans)
        return known.get(key) or known.put(key, Details(sentences=inspection.system_sentences(text)))


def _of_follow_up(earlier: SentPrompt, new: Outline, text: RequestText) -> Details:
    old = earlier.outline
    edits = edited_messages(old, new)
    if edits and inspection.has_messages_at_hand(text):
        return Details(tuple([inspection.note_on(text, *edit) for edit in edits]))
    if earlier.reply and not edits and old.is_whole and new.is_whole:
        digest = inspection.returned_digest(text, old.message_count)
        if digest not in (0, earlier.reply[0]) and inspection.has_messages_at_hand(text):
            return Details(changed_reply=inspection.note_on(text, old.message_count, is_dropped=False))
    return NO_DETAILS
