"""Asks a model server for the size of its prompt cache, which vLLM, SGLang and Dynamo give in /metrics."""

import asyncio
import re
from collections import defaultdict

from yarl import URL

from agenthint_proxy.config.keys import Limits
from agenthint_proxy.facts.amounts import MIB
from agenthint_proxy.net import outbound
from agenthint_proxy.net.base_urls import beside_v1

TIMEOUT_S = 5
MAX_BYTES = 8 * MIB

_VLLM, _SGLANG = "vllm:cache_config_info", "sglang:max_total_num_tokens"
_DYNAMO_BLOCKS = "dynamo_frontend_model_total_kv_blocks"
_DYNAMO_BLOCK_SIZE = "dynamo_frontend_model_kv_cache_block_size"
_WANTED = re.compile(rf"\n((?:{_VLLM}|{_SGLANG}|{_DYNAMO_BLOCKS}|{_DYNAMO_BLOCK_SIZE})[{{ ].*)")
MAX_SAMPLES = 1024


async def ask_cache_tokens(upstream: URL, limits: Limits) -> int | None:
    """None when the server does not say. Raises ClientError or TimeoutError when it does not answer."""
    url = beside_v1(upstream, "/metrics")
    async with (
        asyncio.timeout(TIMEOUT_S),
        outbound.client_for(url, limits, headers={"Accept-Encoding": "identity"}) as client,
        # SGLang sends /metrics on to /metrics/. The request holds nothing that another host must not see.
        client.get(url, max_redirects=2) as response,
    ):
        if response.status >= 500:
            response.raise_for_status()
        page = bytearray()
        while response.ok and len(page) < MAX_BYTES and (chunk := await response.content.readany()):
            page += chunk
    return cache_tokens_in(page.decode(errors="replace"))


def cache_tokens_in(metrics: str) -> int | None:
    from prometheus_client.parser import text_string_to_metric_families

    caches: dict[str, float] = {}
    """By engine. The ranks of one engine each hold a slice of the same tokens."""
    dynamo = defaultdict[tuple[str, str], float](float)
    wanted = "\n".join(_WANTED.findall("\n" + metrics)[:MAX_SAMPLES])
    try:
        for family in text_string_to_metric_families(wanted):
            for name, labels, value, *_ in family.samples:
                if name == _SGLANG:
                    caches[labels.get("dp_rank", "")] = value
                elif name != _VLLM:
                    model = labels.get("model", "")
                    dynamo[model, name] = value
                    caches[model] = dynamo[model, _DYNAMO_BLOCKS] * dynamo[model, _DYNAMO_BLOCK_SIZE]
                elif labels.get("enable_prefix_caching") != "False":
                    caches[labels.get("engine", "")] = _of_vllm(labels)
        return max(0, int(sum(caches.values()))) or None
    except (ValueError, LookupError, OverflowError):
        return None


def _of_vllm(labels: dict[str, str]) -> int:
    """A hybrid model's blocks differ in size, so newer releases give the tokens themselves."""
    if (tokens := labels.get("kv_cache_size_tokens", "")).isdecimal():
        return int(tokens)
    return int(labels["num_gpu_blocks"]) * int(labels["block_size"])
