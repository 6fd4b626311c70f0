"""The configuration that connects each agent."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from agenthint_proxy.agents import claude_code, codex, qwen_code
from agenthint_proxy.agents.base import Agent
from agenthint_proxy.config.environment import CONTROL_TOKEN, CONTROL_URL

PLUGINS = {"pi": Path(__file__).with_name("pi.js"), "opencode": Path(__file__).with_name("opencode.js")}


@dataclass(frozen=True)
class Recipe:
    environment: dict[str, str]
    files: dict[str, str] = field(default_factory=dict)
    note: str = ""


def _json(document: object) -> str:
    return json.dumps(document, indent=2)


def _hooks(agent: Agent, url: str) -> dict[str, object]:
    """The command prints nothing, takes at most a second and always succeeds. `run` sets the variable."""
    command = (
        f'url=${{{CONTROL_URL}:-{shlex.quote(url)}}}; curl -s -m 1 --noproxy "*" -o /dev/null'
        f' -H "Content-Type: application/json" -H "Authorization: Bearer ${CONTROL_TOKEN}"'
        f' --data-binary @- "${{url}}/agenthint/hooks/{agent.name}" 2>/dev/null || true'
    )
    return {"hooks": {hook: [{"hooks": [{"type": "command", "command": command}]}] for hook in agent.hooks}}


def _pi(url: str, model: str) -> Recipe:
    provider = {
        "baseUrl": f"{url}/v1",
        "api": "openai-completions",
        "apiKey": "$OPENAI_API_KEY",
        "models": [{"id": model}],
    }
    settings = {"defaultProvider": "agenthint", "defaultModel": model, "extensions": [str(PLUGINS["pi"])]}
    return Recipe(
        {CONTROL_URL: url},
        {
            "~/.pi/agent/models.json": _json({"providers": {"agenthint": provider}}),
            "~/.pi/agent/settings.json": _json(settings),
        },
        "The extension is optional. Remove pi-agenthint, as a header that is already there is kept.",
    )


def _codex(url: str, model: str) -> Recipe:
    config = (
        f'model = {json.dumps(model)}\nmodel_provider = "agenthint"\n\n[model_providers.agenthint]\n'
        f'name = "agenthint-proxy"\nbase_url = {json.dumps(f"{url}/v1")}\n'
        'env_key = "OPENAI_API_KEY"\nwire_api = "responses"'
    )
    return Recipe(
        {},
        {"~/.codex/config.toml": config, "~/.codex/hooks.json": _json(_hooks(codex.AGENT, url))},
        "The hooks are optional and need curl. Codex asks you to trust them once, under /hooks.",
    )


def _opencode(url: str, model: str) -> Recipe:
    options = {"baseURL": f"{url}/v1", "apiKey": "{env:OPENAI_API_KEY}"}
    config = {
        "model": f"agenthint/{model}",
        "provider": {
            "agenthint": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {model: {}}}
        },
        "plugin": [PLUGINS["opencode"].as_uri()],
    }
    return Recipe(
        {CONTROL_URL: url}, {"~/.config/opencode/opencode.json": _json(config)}, "The plug-in is optional."
    )


def _claude_code(url: str, model: str) -> Recipe:
    return Recipe(
        {"ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1"},
        {"~/.claude/settings.json": _json(_hooks(claude_code.AGENT, url))},
        "The upstream must speak Anthropic's Messages API. The hooks are optional and need curl.",
    )


def _qwen_code(url: str, model: str) -> Recipe:
    settings = {"security": {"auth": {"selectedType": "openai"}}, **_hooks(qwen_code.AGENT, url)}
    return Recipe(
        {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_MODEL": model},
        {"~/.qwen/settings.json": _json(settings)},
        "The hooks are optional and need curl.",
    )


def _openai_sdk(url: str, model: str) -> Recipe:
    return Recipe(
        {"OPENAI_BASE_URL": f"{url}/v1"}, note="`agenthint-proxy run -- COMMAND` does this for you."
    )


RECIPES: dict[str, Callable[[str, str], Recipe]] = {
    "pi": _pi,
    "codex": _codex,
    "opencode": _opencode,
    "claude-code": _claude_code,
    "qwen-code": _qwen_code,
    **dict.fromkeys(
        ("openai", "openai-agents", "langchain", "pydantic-ai", "aider", "mini-swe-agent"), _openai_sdk
    ),
}
