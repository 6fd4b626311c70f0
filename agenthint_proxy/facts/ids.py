"""Ids and names that come from traffic, made safe to keep and to send on."""

import hashlib
import os
import re
from functools import lru_cache
from urllib.parse import quote

import orjson

DIGEST_PREFIX = "sid:"
MAX_ID_LENGTH = 256
MAX_HASHED = 4096
UNKNOWN_TOOL = "unknown"

# Latin, Greek and Cyrillic part their words with spaces. In other scripts a sentence may look like one word.
MAX_WORDS, MAX_UNSPACED_LETTERS = 3, 10
_LAST_SPACED_LETTER = "\u052f"
# An MCP server's name may lead a tool's, and `$` that of a provider's own tool.
_TOOL_NAME = re.compile(r"(?=.{1,128}\Z)\$?\w[\w.:-]*(?:/\w[\w-]*)?")
_TOOL_CALL_ID = re.compile(r"(?![./])[\w.:/|@#+-]{1,256}={0,2}", re.ASCII)
_MODEL_NAME = re.compile(r"[\w.:/\\@+~\[\]-]{1,200}", re.ASCII)
_FOLDERS_IN_A_HOME = re.compile(
    r"(?i)(?:~|(?:[a-z]:)?(?:[/\\].*?)?[/\\](?:home|users|root))[/\\].*?(?=[^/\\]*[/\\]?\Z)"
)
_MODEL_VERSION = re.compile(r"(?:(?<=\w/snapshots/)|(?<=sha256[:-])|^[\w-]+/[\w.-]+:)[0-9a-f]{40,64}\b")

_KNOWN_KEY = r"""(?: sk- | gsk_ | sk_(?:live|test)_ | (?:csk|nvapi|glpat|xox[abp])-[\w-]{8} | github_pat_
    | (?:sk|hf|gh[opsu]|r8|fw|xai|pplx)[_-][A-Za-z0-9]{16} | AIza[\w-]{16}
    | A[KS]IA[A-Z0-9]{16} | eyJ[\w-]{10} | tgp_v1_ | ya29\. )"""
_WEB_ADDRESS = r"(?i:https?://) | :[^@]*@"  # the second has a password
_SECRET_ID = re.compile(
    rf"""(?x) (?=.{{20}}) {_KNOWN_KEY} | [a-z+]+://[^@/]*:[^@]*@
    | .*? [^A-Za-z0-9] (?={_KNOWN_KEY}) [\w-]{{,16}} [A-Za-z0-9]{{16}}"""
)
_SECRET_IN_NAME = re.compile(
    rf"""(?x) (?<![A-Za-z0-9]) {_KNOWN_KEY} | {_WEB_ADDRESS} | @[\w-]+\.[a-z]{{2,}}\Z
    | [0-9a-f]{{32}} | \A[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}\Z"""
)
_LONG_WORD = re.compile(r"[A-Za-z0-9]{24,}")
_SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_VISIBLE_ASCII = "".join(map(chr, range(0x21, 0x7F)))


def random_id() -> str:
    return f"ah-{os.urandom(12).hex()}"


def digest_id(text: str) -> str:
    """pi-agenthint's stand-in for a long id: it hashes the JSON literal, quotes included."""
    return DIGEST_PREFIX + hashlib.sha256(orjson.dumps(text)).hexdigest()[:16]


def _encodable(text: str) -> str:
    """Header bytes that are not UTF-8 arrive as surrogates. Escaping keeps such ids apart."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _is_a_sentence(text: str) -> bool:
    unspaced = 0 if text.isascii() else sum([each > _LAST_SPACED_LETTER and each.isalpha() for each in text])
    return unspaced > MAX_UNSPACED_LETTERS or len(text.split()) > MAX_WORDS


def without_key(text: str) -> str:
    """A key, or what is too long for an id, is replaced by its digest."""
    text = _encodable(text)
    return text if len(text) <= MAX_ID_LENGTH and not _SECRET_ID.match(text) else digest_id(text)


def session_id_from(text: str) -> str:
    """A client may name a session by its first question, which is private."""
    text = without_key(text)
    return digest_id(text) if _is_a_sentence(text) else text


@lru_cache(maxsize=256)  # the same few names come with every call
def _holds_secret(name: str) -> bool:
    """A key of an unknown kind shows by how often it changes between capitals, small letters and digits."""
    is_random = any(len(word) < 3.2 * len(_SYLLABLE.findall(word)) for word in _LONG_WORD.findall(name))
    return is_random or bool(_SECRET_IN_NAME.search(name))


def tool_name_from(text: str) -> str:
    """A model that garbles a call may put its arguments where the name belongs, and those are private."""
    is_a_name = _TOOL_NAME.fullmatch(text) and not (_is_a_sentence(text) or _holds_secret(text))
    return text if is_a_name else UNKNOWN_TOOL


def model_name_from(text: str) -> str | None:
    """None for a sentence or a key, put in its place by mistake.

    A local server names a model by its path. Of one in a person's home, only the last part is kept.
    """
    if not _MODEL_NAME.fullmatch(text):
        return None
    name = text[home.end() :] if (home := _FOLDERS_IN_A_HOME.match(text)) else text
    return None if not name or _holds_secret(_MODEL_VERSION.sub("", name)) else name


def tool_call_id_from(text: str) -> str:
    """What is not shaped like an id is kept as a digest, which still pairs a tool's start with its end."""
    is_an_id = _TOOL_CALL_ID.fullmatch(text) and not _SECRET_ID.match(text)
    return text if not text or is_an_id else digest_id(_encodable(text[:MAX_HASHED]))


def header_value(session_id: str) -> str:
    """The id as printable ASCII, within the length that routers take."""
    if session_id.isascii() and session_id.isprintable():
        return session_id
    escaped = quote(session_id, safe=_VISIBLE_ASCII)
    return escaped if len(escaped) <= MAX_ID_LENGTH else digest_id(session_id)


def is_found_by(search: str, session_id: str) -> bool:
    return search.casefold() in session_id.casefold()
