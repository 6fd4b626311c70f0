"""What is kept of a session's flat prompts, so that one which extends them is known. Only hashes."""

from msgspec import Struct
from msgspec.structs import replace

from agenthint_proxy.facts.flat_text import FlatText, Prefix

LATEST_POINTS = 3  # beside the first; a fork from any other point is found by an earlier one
BEGINNING_BYTES = 16
TEMPLATE_END_BYTES = 64


class Point(Struct, frozen=True, gc=False, array_like=True):
    """One call, from which a later prompt may go on."""

    prompt: Prefix
    stem: Prefix
    """The prompt less its very end, where a chat template opens the reply and may later close it."""
    replies: tuple[Prefix, ...] = ()
    """Each form of each choice. There are none when token ids were sent and only text came back."""
    beginnings: tuple[int, ...] = ()
    """Of those replies, for an agent that trims them."""

    def is_followed_by(self, text: FlatText) -> bool:
        """The text is this prompt and then one of its replies, as far as they are known."""
        if not text.starts_with(self.prompt):
            return False
        return not self.replies or any(map(text.after(self.prompt.length).starts_with, self.replies))


def beginning_of(reply: FlatText) -> int:
    return reply.hashes_at([min(reply.length, BEGINNING_BYTES)])[0]


def with_prompt(points: tuple[Point, ...], text: FlatText) -> tuple[Point, ...]:
    prompt = text.whole()
    if points and (last := points[-1]).prompt != prompt and not last.is_followed_by(text):
        # This may be another rollout of the same prompt. The one that got those replies is then no fork.
        points = (*points[:-1], replace(last, replies=(), beginnings=()))
    points = (*points, Point(prompt, text.prefix(max(text.length - TEMPLATE_END_BYTES, text.length // 2))))
    return points[:1] + points[1:][-LATEST_POINTS:]


def with_replies(points: tuple[Point, ...], replies: tuple[bytes, ...]) -> tuple[Point, ...]:
    texts = list(map(FlatText, replies))
    beginnings = tuple(dict.fromkeys(map(beginning_of, texts)))
    return (
        *points[:-1],
        replace(points[-1], replies=tuple(map(FlatText.whole, texts)), beginnings=beginnings),
    )
