"""What everything is called in Valkey. The scripts are given these names and sizes too; see `link.py`."""

from collections.abc import Iterable

from agenthint_proxy.facts.history import DIGEST_SIZE
from agenthint_proxy.facts.request import SystemAndTools
from agenthint_proxy.hint.pi import wire_id
from agenthint_proxy.matching.keys import Key

PREFIX = "agenthint:1:"  # the number is the format's
GENERATION, SERVER, SECRET = f"{PREFIX}generation", f"{PREFIX}server", f"{PREFIX}secret"
RECENT, TIMERS, STATISTICS = f"{PREFIX}recent", f"{PREFIX}timers", f"{PREFIX}statistics"
RECORDS, SUMMARIES = f"{PREFIX}log:records", f"{PREFIX}log:summaries"
PEERS_CHANNEL = f"{PREFIX}peers"
# Each of these is followed by the name of one.
SESSION, INDEX, STATE = f"{PREFIX}session:", f"{PREFIX}index:", f"{PREFIX}state:"
CHILDREN, REPLICA = f"{PREFIX}children:", f"{PREFIX}replica:"

KEY_SIZE = DIGEST_SIZE  # of an index key
OWNER_SIZE, DIGITS = 8, 16  # in the call log: of a session's digest, and of a serial or a time
GRACE_MS = 60_000  # for which a key outlasts what it holds


def name_of(session_id: str) -> bytes:
    """A long id and the digest that stands for it on the wire have the same name."""
    return wire_id(session_id).encode()


def packed(keys: Iterable[Key] | SystemAndTools) -> bytes:
    return b"".join([key if isinstance(key, bytes) else key.to_bytes(KEY_SIZE) for key in keys])
