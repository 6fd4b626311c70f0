"""Which names from traffic are kept. The keys here are made up."""

import random
import string

import pytest

from agenthint_proxy.facts.ids import (
    digest_id,
    model_name_from,
    session_id_from,
    tool_call_id_from,
    tool_name_from,
)
from agenthint_proxy.facts.labels import label_from

HEX = "5c7d5dc6dd8bf75c1acaa8565735e7986bc5b66206b55cca93cb72c9bf15ccaa"
KEYS = [
    *[prefix + "x" * 24 for prefix in ("sk-", "sk-ant-api03-", "gsk_", "hf_", "xai-", "AIza", "ghp_", "eyJ")],
    *[prefix + "x" * 24 for prefix in ("tgp_v1_", "ya29.", "Bearer sk-", "alice:sk-ant-api03-")],
    "AKIA" + "X" * 16,
    "https://alice:hunter2@models.example/v1",
]
NO_NAMES = [
    *KEYS,
    *[f"openai/{key}" for key in KEYS],
    HEX[:32],
    "123e4567-e89b-42d3-a456-426614174000",
    "alice:hunter2@models.internal:8000",
    "alice@example.com",
    "Please read my notes",
    "Прочитай мои заметки",
    "请帮我看一下这份合同里的违约条款",
]


@pytest.mark.parametrize("text", NO_NAMES)
def test_a_key_or_a_sentence_is_no_name(text):
    assert (tool_name_from(text), model_name_from(text)) == ("unknown", None)


@pytest.mark.parametrize("text", KEYS)
def test_a_key_that_is_given_as_an_id_is_kept_as_a_digest(text):
    assert session_id_from(text)[:4] == tool_call_id_from(text)[:4] == "sid:"


@pytest.mark.parametrize(
    "text", ["task-" + HEX[:32], "shop-sk-2026-01-04-nightly", "会话-7", "nightly run 7"]
)
def test_real_ids_stay(text):
    assert session_id_from(text) == text


@pytest.mark.parametrize("text", ["Why was my card declined?", "请帮我看一下这份合同里的违约条款"])
def test_a_sentence_that_is_given_as_an_id_is_kept_as_a_digest_but_a_label_stays(text):
    assert session_id_from(text) == session_id_from(session_id_from(text)) == digest_id(text)
    assert label_from(text) == text


def test_a_key_of_an_unknown_kind_is_no_name():
    dice = random.Random(1)
    keys = ["".join(dice.choices(string.ascii_letters + string.digits, k=32)) for _ in range(1000)]
    assert sum(model_name_from(key) is not None for key in keys) <= 5


@pytest.mark.parametrize(
    "path", ["/home/alice/notes", "../plans", "./a", "src/main.py", "a/b/c", "C:/Users/a", r"C:\a", "~/a"]
)
def test_a_path_is_no_tools_name(path):
    assert tool_name_from(path) == "unknown"


@pytest.mark.parametrize(
    "name",
    [
        *("Bash", "str_replace_based_edit_tool", "mcp__claude_ai_Google_Calendar__find_free_time"),
        *("functions.bash", "default_api:read_file", "github-mcp-server/search_code", "task-list"),
        *("hf_doc_search", "getS3BucketLifecycleConfigurationV2", "sk_search", "_Exception"),
        *("$web_search", "größe_prüfen", "поиск_файлов", "查询天气", "ファイル読み込み", "erp/获取订单_v2"),
        "mcp__123e4567-e89b-42d3-a456-426614174000__search",
    ],
)
def test_real_tool_names_stay(name):
    assert tool_name_from(name) == name


@pytest.mark.parametrize(
    "name",
    [
        *("gpt-5.2-codex", "claude-opus-4-6[1m]", "claude-3-5-sonnet-v2@20241022", "qwen3:30b-a3b-q4_K_M"),
        *("meta-llama/Llama-4-Maverick-17B-128E-Instruct-FP8", "@cf/meta/llama-3.1-8b-instruct"),
        *("ft:gpt-4o-mini-2024-07-18:acme::9aBcD3fG", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"),
        "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3d4e5f6",
        *("accounts/fireworks/models/kimi-k2-instruct", "hf.co/unsloth/Qwen3-8B-GGUF:Q4_K_M"),
        *("gpt://b1g2abc/yandexgpt/latest", f"meta/llama-2-70b-chat:{HEX}", "/models/Qwen3-8B"),
    ],
)
def test_real_model_names_stay(name):
    assert model_name_from(name) == name


@pytest.mark.parametrize(
    "folder", ["/home/alice/models/", "/mnt/c/Users/alice/", "/Users/alice/", "C:\\Users\\alice\\m\\", "~/m/"]
)
def test_a_model_in_a_persons_home_is_named_without_its_folders(folder):
    assert model_name_from(f"{folder}Qwen3-8B.gguf") == "Qwen3-8B.gguf"
