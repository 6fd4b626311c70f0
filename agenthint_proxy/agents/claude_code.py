"""Claude Code: the session id names a family, and a sub-agent adds an id of its own."""

import json
import re
from pathlib import Path
from typing import Any

from agenthint_proxy.agents.base import Agent, Command, Headers
from agenthint_proxy.agents.hooks import COMMON_HOOKS
from agenthint_proxy.agents.recipes import Recipe, as_json, hook_settings
from agenthint_proxy.config.environment import CONTROL_URL
from agenthint_proxy.facts.request import Declarations

NAME = "claude-code"
BASE_URL = "ANTHROPIC_BASE_URL"
HINT_HEADERS = "CLAUDE_CODE_GATEWAY_HINT_HEADERS"
SIDE_CLASSES = ("compaction", "auxiliary")
DELEGATED_CLASSES = ("subagent", "workflow")
HOOKS = COMMON_HOOKS | {
    "PostToolUseFailure": "tool_end",
    "Elicitation": "human_wait_start",
    "ElicitationResult": "human_wait_end",
    "StopFailure": "turn_end",
    "Interrupt": "turn_end",
    "Notification:idle_prompt": "turn_end",
    "SubagentStart": "session_start",
    "SubagentStop": "session_end",
    "SessionEnd:resume": "turn_end",  # the person is switching between conversations
}


def _read_headers(headers: Headers, declared: Declarations) -> None:
    # These two come only when HINT_HEADERS is set.
    request_class = headers.get("x-claude-code-request-class")
    declared.turn_id = headers.get("x-claude-code-prompt-id")
    declared.side = request_class in SIDE_CLASSES
    declared.from_person = False if request_class in DELEGATED_CLASSES else None

    root = headers.get("x-claude-code-session-id")
    if agent_id := headers.get("x-claude-code-agent-id"):
        declared.session_id, declared.relation = agent_id, "spawn"
        declared.parent_id = headers.get("x-claude-code-parent-agent-id") or root
    else:
        declared.session_id, declared.shared_id = root, request_class != "main"


def _recipe(url: str, model: str) -> Recipe:
    return Recipe(
        {BASE_URL: url, HINT_HEADERS: "1"},
        {"~/.claude/settings.json": as_json(hook_settings(NAME, HOOKS, url))},
        "The upstream must speak Anthropic's Messages API. The hooks are optional and need curl.",
    )


def _take_option(arguments: tuple[str, ...], option: str) -> tuple[str | None, tuple[str, ...]]:
    """The option's last value, which is the only one that counts, and the other arguments."""
    value, others, words = None, list[str](), iter(arguments)
    for word in words:
        name, equals, attached = word.partition("=")
        if word == "--":
            others += [word, *words]
        elif name == option:
            value = attached if equals else next(words, "")
        else:
            others.append(word)
    return value, tuple(others)


def _is_inline(settings: str) -> bool:
    return settings.lstrip().startswith("{")


def _load(source: str) -> dict[str, Any] | None:
    """None for settings that cannot be read, which are Claude Code's to complain of."""
    try:
        settings = json.loads(source if _is_inline(source) else Path(source).read_bytes())
    except (OSError, ValueError):
        return None
    return settings if isinstance(settings, dict) and isinstance(settings.get("env", {}), dict) else None


def _own_variables(command: Command) -> dict[str, str]:
    home = command.environment.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude"
    files = {
        "user": f"{home}/settings.json",
        "project": ".claude/settings.json",
        "local": ".claude/settings.local.json",
    }
    chosen, _ = _take_option(command.arguments, "--setting-sources")
    given, _ = _take_option(command.arguments, "--settings")
    sources = [file for name, file in files.items() if chosen is None or name in chosen]
    layers = filter(None, map(_load, filter(None, [*sources, given])))
    return {name: str(value) for layer in layers for name, value in layer.get("env", {}).items()}


def _connect(command: Command, url: str, folder: Path) -> Command:
    """A variable in a settings file wins over the environment, and `--settings` wins over the files."""
    environment = {HINT_HEADERS: "1", **command.environment}
    given, others = _take_option(command.arguments, "--settings")
    settings = {} if given is None else _load(given)
    if settings is None or (given and BASE_URL not in _own_variables(command)):
        return Command(command.arguments, environment)

    settings["env"] = settings.get("env", {}) | {BASE_URL: url, CONTROL_URL: url}
    merged = json.dumps(settings)
    if given and not _is_inline(given):  # the file may hold a key, which must stay out of the arguments
        copy = folder / "settings.json"
        copy.write_text(_with_absolute_rules(merged, Path(given).absolute().parent))
        merged = str(copy)
    return Command(("--settings", merged, *others), environment)


def _with_absolute_rules(settings: str, origin: Path) -> str:
    """In a rule such as `Read(/secrets)`, one slash stands for the folder of the file that has the rule."""
    absolute = json.dumps(f"/{origin.as_posix()}/")[1:-1]
    return re.sub(r'("(?:Read|Edit|Write)\()/(?!/)', lambda rule: rule[1] + absolute, settings)


AGENT = Agent(
    NAME,
    user_agents=("claude-cli/",),
    id_header="x-claude-code-session-id",
    read_headers=_read_headers,
    program="claude",
    recipe=_recipe,
    own_variables=_own_variables,
    connect=_connect,
    hooks=HOOKS,
    question_tools=("AskUserQuestion",),
    side_wording=("CRITICAL: Respond with TEXT ONLY", "[SUGGESTION MODE", "You are naming a coding session"),
    note_wording=(
        "This session is being continued from a previous conversation",
        "Base directory for this skill:",
        "Stop hook feedback:",
    ),
)
