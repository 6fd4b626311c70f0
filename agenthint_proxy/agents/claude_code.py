"""Claude Code: the session id names a family, and a sub-agent adds an id of its own."""

import json
import re
import sys
from pathlib import Path

from agenthint_proxy.agents import settings
from agenthint_proxy.agents.base import Agent, CannotConnect, Command, Headers, Overlay
from agenthint_proxy.agents.connection import ANTHROPIC, Connection, Upstream, no_key_notice
from agenthint_proxy.agents.hooks import COMMON_HOOKS
from agenthint_proxy.agents.recipes import Recipe, as_json, hook_settings, with_hooks
from agenthint_proxy.agents.settings import Settings
from agenthint_proxy.config.environment import CONTROL_URL
from agenthint_proxy.config.merging import merged
from agenthint_proxy.facts.request import UNNAMED_UPSTREAM, Declarations

NAME = "claude-code"
BASE_URL = "ANTHROPIC_BASE_URL"
HINT_HEADERS = "CLAUDE_CODE_GATEWAY_HINT_HEADERS"
TOKEN = "ANTHROPIC_AUTH_TOKEN"
SECRETS = (ANTHROPIC.key_variable, TOKEN, "CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS")
CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
MANAGED_FOLDER = {
    "darwin": "/Library/Application Support/ClaudeCode",
    "win32": "C:/Program Files/ClaudeCode",
}.get(sys.platform, "/etc/claude-code")
PROJECT_FILES = {"project": ".claude/settings.json", "local": ".claude/settings.local.json"}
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


def _recipe(connection: Connection, model: str) -> Recipe:
    upstream = connection.choose(ANTHROPIC) or connection.upstreams[0]
    return Recipe(
        {
            BASE_URL: connection.base_url(upstream, ANTHROPIC),
            HINT_HEADERS: "1",
            **connection.anthropic_headers,
        },
        {"~/.claude/settings.json": as_json(hook_settings(NAME, HOOKS, connection.url))},
        "The upstream must speak Anthropic's Messages API. The hooks are optional and need curl.",
    )


class _Configuration:
    """A variable in a settings file wins over the environment, and `--settings` wins over the files."""

    def __init__(self, command: Command) -> None:
        own_home = command.environment.get("CLAUDE_CONFIG_DIR")
        chosen = settings.option(command.arguments, "--setting-sources")
        files = {"user": f"{own_home or Path.home() / '.claude'}/settings.json", **PROJECT_FILES}
        layers = {
            name: settings.read_json(file) for name, file in files.items() if chosen is None or name in chosen
        }
        self.untrusted: list[Settings] = []
        state = settings.read_json(Path(own_home or Path.home(), ".claude.json"))
        if not _is_trusted(command, state):
            self.untrusted = [layers.pop(name, {}) for name in PROJECT_FILES]

        source = settings.option(command.arguments, "--settings") or "{}"
        is_inline = source.lstrip().startswith("{")
        given = settings.parse_json(source if is_inline else settings.read_text(source))
        if given is None:
            raise CannotConnect("its --settings is not a JSON object, or a file that holds one")
        self.given, self.given_in = given, Path.cwd() if is_inline else Path(source).absolute().parent
        self.managed = settings.read_json(f"{MANAGED_FOLDER}/managed-settings.json")
        self.layers = [*layers.values(), given, self.managed]
        own = settings.table(state, "env") | settings.table(merged(*self.layers), "env")
        self.credentials: Settings = {"env": {name: str(own[name]) for name in SECRETS if name in own}}
        """Repeated beside the URL, as it skips a file that has any mistake, and would send its login."""
        # A project's helper is a command, so running it is left to Claude Code.
        if helper := settings.text(layers.get("user"), "apiKeyHelper"):
            is_in_force = merged(*self.layers)["apiKeyHelper"] == helper
            self.credentials |= {"apiKeyHelper": helper} if is_in_force else {}
        self.variables = {**command.environment, **{name: str(value) for name, value in own.items()}}
        self.url = ANTHROPIC.configured(self.variables) or ANTHROPIC.makers_url

    def bypass(self) -> str | None:
        """Why its calls cannot be led through the proxy."""
        for name in CLOUDS:
            if self.variables.get(name, "").lower() in ("1", "true", "yes", "on"):
                return f"{name} is set"
        if settings.text(self.managed, "env", BASE_URL):
            return f"its managed settings fix {BASE_URL}"
        if any(settings.text(layer, "env", BASE_URL) for layer in self.untrusted):
            return f"this folder's settings have an {BASE_URL}, and it has not been trusted yet"
        return None

    def has_key_without_asking(self) -> bool:
        return bool(self.variables.get(TOKEN)) or any(each.get("apiKeyHelper") for each in self.layers)

    def has_key_for(self, upstream: Upstream, connection: Connection) -> bool:
        """A login is Anthropic's, and a key belongs to the base URL that is set beside it."""
        has_key = bool(self.variables.get(ANTHROPIC.key_variable)) or self.has_key_without_asking()
        has_another = upstream.has_own_key(ANTHROPIC) and self.variables.get(upstream.key_variable())
        shares_key = (
            has_key and not has_another and connection.shares_key(upstream, ANTHROPIC, self.variables)
        )
        return upstream.serves(self.url) or shares_key


def _asks(command: Command) -> bool:
    return sys.stdout.isatty() and not settings.has_flag(command.arguments, "-p", "--print")


def _is_trusted(command: Command, state: Settings) -> bool:
    """Until then Claude Code takes no URL from the folder's settings. With --print it does not ask."""
    if not _asks(command):
        return True
    projects = settings.table(state, "projects")
    folders = settings.folders_up(Path.cwd())
    return any(settings.table(projects, each.as_posix()).get("hasTrustDialogAccepted") for each in folders)


def _providers(command: Command) -> dict[str, str]:
    url = _Configuration(command).url
    return {ANTHROPIC.name if url == ANTHROPIC.makers_url else UNNAMED_UPSTREAM: url}


def _connect(command: Command, connection: Connection, folder: Path) -> Overlay:
    own = _Configuration(command)
    arguments = (*(("--model", command.model) if command.model else ()), *command.arguments)
    upstream = connection.choose(ANTHROPIC, own.url)
    if upstream is None or own.bypass():
        reason = own.bypass() or "no upstream is for the Messages API"
        return Overlay(arguments, notices=[f"its calls will not come through the proxy, as {reason}"])

    is_own = upstream.serves(own.url)
    base_url = (is_own and connection.through(own.url, ANTHROPIC)) or connection.base_url(upstream, ANTHROPIC)
    variables = {BASE_URL: base_url, CONTROL_URL: connection.url}
    ours = merged(own.credentials, {"env": variables})
    notices = []
    if not own.has_key_for(upstream, connection):
        key = connection.key_variable(upstream, ANTHROPIC, own.variables)
        ours = {"env": variables | dict.fromkeys(SECRETS, ""), "apiKeyHelper": f"printenv {key}"}
        notices += no_key_notice(upstream, key, ANTHROPIC, own.variables)
    elif not is_own and _asks(command) and not own.has_key_without_asking():
        # The person may decline the key, and it would then fall back on its login.
        ours["apiKeyHelper"] = f"printenv {ANTHROPIC.key_variable}"

    # It reads only one --settings. The user's may hold a key, which must stay out of the arguments.
    overlay = with_hooks(merged(own.given, ours), NAME, HOOKS, own.layers)
    file = folder / "settings.json"
    file.write_text(_with_absolute_rules(json.dumps(overlay), own.given_in))
    _, others = settings.take_option(arguments, "--settings")
    hint_headers = {HINT_HEADERS: command.environment.get(HINT_HEADERS, "1")}
    return Overlay(("--settings", str(file), *others), variables | hint_headers, notices)


def _with_absolute_rules(document: str, origin: Path) -> str:
    """In a rule such as `Read(/secrets)`, one slash stands for the folder of the file that has the rule."""
    absolute = json.dumps(f"/{origin.as_posix()}/")[1:-1]
    return re.sub(r'("(?:Read|Edit|Write)\()/(?!/)', lambda rule: rule[1] + absolute, document)


AGENT = Agent(
    NAME,
    user_agents=("claude-cli/",),
    id_header="x-claude-code-session-id",
    read_headers=_read_headers,
    program="claude",
    recipe=_recipe,
    providers=_providers,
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
