"""OpenAI Completions, as vLLM and SGLang serve it to rollouts: one prompt, of text or of token ids.

Token ids are never parsed. Their array is cut out of the body, and only those parts of it that
have not been seen before are looked at more closely than by a hash.
"""

import contextlib
import re
import secrets
from bisect import bisect_right
from collections import defaultdict
from typing import Any

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from agenthint_proxy.apis import parameters
from agenthint_proxy.apis.base import MAX_CHOICES, ChoicesAssembler, Endpoint, Output, token_limit
from agenthint_proxy.apis.decoding import Decoder
from agenthint_proxy.apis.errors import Unreadable
from agenthint_proxy.apis.outlines import read_model
from agenthint_proxy.apis.sizes import check_text_size, is_quick
from agenthint_proxy.apis.usage import openai_usage
from agenthint_proxy.facts import reasoning
from agenthint_proxy.facts.amounts import KIB
from agenthint_proxy.facts.flat_text import JOINT, FlatText, extend_chain, without_joint
from agenthint_proxy.facts.history import HUMAN, history_of
from agenthint_proxy.facts.outline import Outline
from agenthint_proxy.facts.recent import Recent
from agenthint_proxy.facts.request import Prompt, PromptText, ReplyForm

IDS_SLICE_BYTES = 32 * KIB
REMEMBERED_SLICES = 10_000  # about 7 MiB; forgetting only costs time
JOINT_BYTES = 128

_SPACES = b" \t\r\n"
_PLACEHOLDER = b"-%d" % secrets.randbits(60)
_BEFORE_IDS = re.compile(rb"\s*:?\s*\[\s*(?:\[\s*)?(?=\d)")
_JOINT_AT_END = re.compile(JOINT + rb"\Z")
_NAMED_ID = "token_id:"  # vLLM's `return_tokens_as_token_ids`


class CompletionsBody(parameters.Body, gc=False):
    prompt: str | list[Raw] | None = None
    model: Raw = Raw()
    max_tokens: float | None = None
    echo: Any = None


class RawPrompt(Struct, gc=False):
    prompt: Raw = Raw()


class Logprobs(Struct, gc=False):
    tokens: Raw = Raw()


class Choice(Struct, gc=False):
    index: int | None = 0
    text: str | None = None
    token_ids: Raw = Raw()  # with `return_token_ids`; it never holds the echo
    logprobs: Logprobs | None = None
    finish_reason: str | None = None


class Completion(Struct, gc=False):
    choices: list[Choice] | None = None
    usage: dict[str, Any] | None = None
    timings: Any = None  # llama.cpp's
    error: Any = None


_request, _raw_prompt, _text, _completion = (
    Decoder(CompletionsBody),
    Decoder(RawPrompt),
    Decoder(str),
    Decoder(Completion),
)


class _TokenIds:
    """An array's ids with no spaces. They are taken out one slice at a time, when that slice is needed."""

    def __init__(self) -> None:
        self._slices: list[memoryview] = []
        self._starts = [0]
        self._unspaced: dict[int, bytes] = {}

    def append(self, spaced: memoryview, length: int | None = None) -> int:
        """Returns its length without spaces, which may be known already."""
        self._slices.append(spaced)
        length = len(self._slice(len(self._slices) - 1)) if length is None else length
        self._starts.append(len(self) + length)
        return length

    def _slice(self, number: int) -> bytes:
        if number not in self._unspaced:
            self._unspaced[number] = bytes(self._slices[number]).translate(None, _SPACES)
        return self._unspaced[number]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(len(self))
        numbers = range(bisect_right(self._starts, start) - 1, bisect_right(self._starts, stop - 1))
        return b"".join(
            [self._slice(n)[max(0, start - self._starts[n]) : stop - self._starts[n]] for n in numbers]
        )


def _without_ids(body: bytes, at: int) -> tuple[CompletionsBody, memoryview] | None:
    """The request and its token ids, if their array is the value that follows `at`."""
    if not (before := _BEFORE_IDS.match(body, at)) or (end := body.find(b"]", before.end())) < 0:
        return None
    with contextlib.suppress(Unreadable):
        request = _request(body[: before.end()] + _PLACEHOLDER + body[end:])
        # The parser's word that what was cut out was the prompt, and not a member of something else.
        first = bytes(request.prompt[0]) if request.prompt and isinstance(request.prompt, list) else b""
        if first.strip(b"[]" + _SPACES) == _PLACEHOLDER:
            return request, memoryview(body)[before.end() : end]
    return None


def _open(body: bytes) -> tuple[CompletionsBody, memoryview | None]:
    if found := _without_ids(body, body.find(b'"prompt"') + len(b'"prompt"')):
        return found
    request = _request(body)
    if isinstance(request.prompt, list) and request.prompt and bytes(request.prompt[0])[:1] != b'"':
        found = _without_ids(b'{"prompt":%b}' % _raw_prompt(body).prompt, len(b'{"prompt"'))
        if not found:
            raise Unreadable("unreadable")
        request.prompt = found[0].prompt
        return request, found[1]
    return request, None


class CompletionReader:
    def __init__(self) -> None:
        self._slices: Recent[tuple[int, list[int]]] = Recent(REMEMBERED_SLICES)
        """By a hash of an array up to a slice's end: the slice's length, and what it adds to the chain."""

    def read_if_quick(self, body: bytes) -> Prompt | None:
        return self.read(body) if is_quick(body) else None

    def read(self, body: bytes) -> Prompt:
        check_text_size(body)
        request, ids = _open(body)
        if isinstance(request.prompt, list) and len(request.prompt) > 1:
            raise Unreadable("several_prompts")
        text = _read_text(request.prompt) if ids is None else self._read_ids(ids)
        if not text.length:
            raise Unreadable("no_messages")
        whole, terms = text.whole(), parameters.cache_terms(request)
        name, model = read_model(request.model)
        return Prompt(
            history=history_of([(HUMAN, str(whole.exact))]),
            last_two=[],
            source=PromptText(),
            size=len(body),
            messages=0,
            has_instructions=False,
            system=0,
            tools=0,
            max_tokens=token_limit(request.max_tokens),
            model=name,
            signature=model,
            outline=Outline(
                model,
                parameters=terms.digests,
                lifetime_s=terms.lifetime_s,
                flat=whole,
            ),
            flat=text,
            asks_for_stream=request.asks_for_stream,
            flat_reply=ReplyForm(in_token_ids=ids is not None, echo=whole if request.echo else None),
        )

    def _read_ids(self, array: memoryview) -> FlatText:
        ids, chain, key = _TokenIds(), [0], 0
        whole_slices = len(array) - len(array) % IDS_SLICE_BYTES
        for at in range(0, whole_slices, IDS_SLICE_BYTES):
            key = xxh3_64_intdigest(spaced := array[at : at + IDS_SLICE_BYTES], key)
            if known := self._slices.get(key):
                ids.append(spaced, known[0])
                chain += known[1]
            else:
                length, links = ids.append(spaced), len(chain)
                extend_chain(chain, ids)
                self._slices.put(key, (length, chain[links:]))
        ids.append(memoryview(bytes(array[whole_slices:]) + b","))
        return FlatText(ids, chain)


def _read_text(prompt: str | list[Raw] | None) -> FlatText:
    data = (_text(prompt[0]) if prompt and isinstance(prompt, list) else str(prompt or "")).encode()
    joint = _JOINT_AT_END.search(data, max(0, len(data) - JOINT_BYTES))
    return FlatText(data[: joint.start()] if joint else data)


class CompletionAssembler(ChoicesAssembler):
    def __init__(self, form: ReplyForm) -> None:
        super().__init__(form)
        self._choices: defaultdict[int, bytearray] = defaultdict(bytearray)

    def add_events(self, payloads: list[bytes]) -> None:
        for completion in _completion.each(self._before_done(payloads)):
            self._add(completion)

    def add_body(self, body: bytes) -> None:
        self._add(completion := _completion(body))
        self.finished = bool(completion.choices)

    def _add(self, completion: Completion) -> None:
        for choice in completion.choices or ():
            index, said = choice.index or 0, self._ids_of(choice) if self.form.in_token_ids else choice.text
            self.speaking |= bool(said or choice.text)
            if said and 0 <= index < MAX_CHOICES:
                self._choices[index] += (more := said.encode())
                self.kept_bytes += len(more)
            if choice.finish_reason and not index:
                self._finish_for(choice.finish_reason)
        self._add_totals(completion.usage, completion.timings, completion.error)

    def _ids_of(self, choice: Choice) -> str:
        ids = str(bytes(choice.token_ids).translate(None, b"[]" + _SPACES), "ascii", "replace")
        if not ids[:1].isdigit() and choice.logprobs and not self.form.echo:
            named = str(bytes(choice.logprobs.tokens).translate(None, b'[]"' + _SPACES), "ascii", "replace")
            ids = named.replace(_NAMED_ID, "") if named.startswith(_NAMED_ID) else ""
        return f"{ids}," if ids[:1].isdigit() else ""

    def _forms_of(self, said: bytes) -> list[bytes]:
        """A client may leave out the token that stopped the reply, or the reasoning that began it."""
        if self.form.in_token_ids:
            return [said, said[: said.rfind(b",", 0, -1) + 1]]
        if (echo := self.form.echo) and FlatText(said).starts_with(echo):
            said = said[echo.length :]
        return [without_joint(form).rstrip() for form in (said, reasoning.answer_in(said))]

    def result(self) -> Output:
        forms = [form for said in self._choices.values() for form in self._forms_of(bytes(said))]
        usage = openai_usage(self._usage, self._timings)
        return Output([], [], usage, flat=tuple(dict.fromkeys(filter(None, forms))))


API = Endpoint("completions", "/completions", CompletionAssembler)
