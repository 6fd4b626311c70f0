import base64

from agenthint_proxy.store.call_format import load_call
from agenthint_proxy.telemetry.calls import document

FORMAT_2 = (
    "KLUv/WTbAFUGALQGkt4AFwIBeSzAkUAAAKJwMQejcy0xY29kZXilbG9jYWyhba5zeXN0ZW1fY2hhbmdlZM0DhIOmwM0PoMOlcmVx"
    "XzGiYWJGQAB5LMCRT6AAzQPoB6RiYXNoo2dhcMtAPgDLAAAAxCBzLTEifX0gAFqFVZqCnwqzcPeDChJARb4/RTZ4imNqChmONQCW"
    "gg8fclHAc9MozAAX7n4LHE3N4RaX9RODu09wNZ442jvRIWBRPMATnDDsm8iOmxgLNqsmhlATBuyJAmhLBBHavC9p"
)


def test_a_call_in_format_2_reads_whole():
    """Stores hold such bytes, so they never change."""
    shown = document(load_call(base64.b64decode(FORMAT_2)))
    names = (
        "id",
        "session_id",
        "agent_type",
        "upstream",
        "api",
        "model",
        "request_id",
        "trace_id",
        "outcome",
    )
    assert " ".join(shown[name] for name in names) == "p1-7 s-1 codex local chat m req_1 ab complete"
    figures = ("call_index", "epoch", "status", "first_token_ms", "latency_ms", "gap_ms", "human_wait_ms")
    assert [shown[name] for name in figures] == [2, 1, 200, 100, 250, 30, 0]
    assert shown["tokens"] == {"input": 1000, "output": 7, "cached": 100, "cached_share": 0.1}
    cache = shown["cache"]
    assert (cache["cause"], cache["lost_tokens"], cache["where"]["offset"]) == ("system_changed", 900, 4000)
    assert (shown["tools"], shown["hint"]) == (("bash",), {"session": {"session_id": "s-1"}})
