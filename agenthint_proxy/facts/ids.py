"""Ids and names that come from traffic, made safe to keep and to send on."""

import hashlib
import re
import secrets
from urllib.parse import quote

import orjson

DIGEST_PREFIX = "sid:"
MAX_ID_LENGTH = 256
MAX_HASHED = 4096
UNKNOWN_TOOL = "unknown"

_TOOL_NAME = re.compile(r"[\w.:/-]{1,128}")
_TOOL_CALL_ID = re.compile(r"[\w.:/|@#+-]{1,256}={0,2}", re.ASCII)
_MODEL_NAME = re.compile(r"(?!sk-)[\w.:/\\@+~\[\]-]{1,200}", re.ASCII)
_VISIBLE_ASCII = "".join(map(chr, range(0x21, 0x7F)))


def random_id() -> str:
    return f"ah-{secrets.token_hex(12)}"


def digest_id(text: str) -> str:
    """pi-agenthint's stand-in for a long id: it hashes the JSON literal, quotes included."""
    return DIGEST_PREFIX + hashlib.sha256(orjson.dumps(text)).hexdigest()[:16]


def _encodable(text: str) -> str:
    """Header bytes that are not UTF-8 arrive as surrogates. Escaping keeps such ids apart."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def session_id_from(text: str) -> str:
    text = _encodable(text)
    return text if len(text) <= MAX_ID_LENGTH else digest_id(text)


def tool_name_from(text: str) -> str:
    """A model that garbles a call may put its arguments where the name belongs, and those are private."""
    return text if _TOOL_NAME.fullmatch(text) else UNKNOWN_TOOL


def model_name_from(text: str) -> str | None:
    """None for a sentence or a key, put in its place by mistake."""
    return text if _MODEL_NAME.fullmatch(text) else None


def tool_call_id_from(text: str) -> str:
    """What is not shaped like an id is kept as a digest, which still pairs a tool's start with its end."""
    return text if not text or _TOOL_CALL_ID.fullmatch(text) else digest_id(_encodable(text[:MAX_HASHED]))


def header_value(session_id: str) -> str:
    """The id as printable ASCII, within the length that routers take."""
    if session_id.isascii() and session_id.isprintable():
        return session_id
    escaped = quote(session_id, safe=_VISIBLE_ASCII)
    return escaped if len(escaped) <= MAX_ID_LENGTH else digest_id(session_id)
