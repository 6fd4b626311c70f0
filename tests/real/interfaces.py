"""How each agent's terminal interface is started and read, and a person who uses it."""

import json
from collections import deque
from dataclasses import dataclass

from tests.support.wire import Said, Tool
from tests.support.world import until

TITLE = Said('{"title": "Chores"}')
SUMMARY = Said("<summary>The person wanted a few chores done, and most were broken off.</summary>")
INPUT, APPROVAL = ("pause", "human_input"), ("pause", "human_approval")


@dataclass(frozen=True)
class Interface:
    argv: tuple[str, ...]
    api: str
    ready: str
    """What the screen shows once it takes input."""
    shell: str
    approval: str | None
    """What the screen shows when it asks to run a command."""
    compaction_order: bytes
    compacted: str
    new: str = "/new"
    resume: str = "/resume"


INTERFACES = {
    "claude": Interface(
        ("claude", "--permission-mode", "default"),
        "messages",
        ready="for shortcuts",
        shell="Bash",
        approval="Do you want to proceed",
        compaction_order=b"Respond with TEXT ONLY",
        compacted="Compacted",
        new="/clear",
    ),
    "codex": Interface(
        ("codex", "--no-daemon", "--dangerously-bypass-hook-trust"),
        "responses",
        ready="mock-1 default",
        shell="exec_command",
        approval="Would you like to run",
        compaction_order=b"CHECKPOINT COMPACTION",
        compacted="(?i)context compacted",
    ),
    "opencode": Interface(
        ("opencode",),
        "chat",
        ready="Build · mock-1",
        shell="bash",
        approval="Permission required",
        compaction_order=b"summarization agent",
        compacted="most were broken off",
        resume="/sessions",
    ),
    "pi": Interface(
        ("pi",),
        "chat",
        ready=r"\(agenthint\) mock-1",
        shell="bash",
        approval=None,
        compaction_order=b"summarization assistant",
        compacted="(?i)compacted from",
    ),
}


def prepare(name, agent, hooks):
    """Skips the first-run dialogs, makes `touch` need an approval, and takes the hooks out if told to."""
    if name == "claude":
        state = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": ["dummy"]},
            "projects": {str(agent.project): {"hasTrustDialogAccepted": True}},
        }
        (agent.home / ".claude.json").write_text(json.dumps(state))
        allowed = {"permissions": {"allow": ["Bash(echo:*)", "Bash(tail:*)", "Edit(started)"]}}
        agent.edit(".claude/settings.json", lambda settings: allowed | (settings if hooks else {}))
        # Its title calls count as non-essential, and they must be placed without the hint headers.
        del agent.environment["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"]
        del agent.environment["CLAUDE_CODE_GATEWAY_HINT_HEADERS"]
        agent.environment |= {"DISABLE_TELEMETRY": "1", "DISABLE_AUTOUPDATER": "1"}
    elif name == "codex":
        with (agent.home / ".codex/config.toml").open("a") as config:
            config.write(f'\n[projects."{agent.project}"]\ntrust_level = "trusted"\n')
        agent.edit(".codex/hooks.json", lambda settings: settings if hooks else {})
    elif name == "opencode":
        changes = {"permission": {"bash": {"touch *": "ask"}}} | ({} if hooks else {"plugin": []})
        agent.edit(".config/opencode/opencode.json", lambda config: config | changes)
    else:
        changes = {"compaction": {"keepRecentTokens": 1}} | ({} if hooks else {"extensions": []})
        agent.edit(".pi/agent/settings.json", lambda settings: settings | changes)


class Person:
    """Sits at an agent's terminal, and decides what the model answers to each main call."""

    def __init__(self, name, agent, terminal):
        self.name, self.agent, self.terminal = name, agent, terminal
        self.interface, self.world = INTERFACES[name], agent.world
        self.script, self.main_calls, self.side_calls = deque(), [], []
        self.world.provider.default = self._answer

    def _answer(self, received):
        if received.method != "POST":
            return 404
        compacts = self.interface.compaction_order in received.body
        if compacts or not json.loads(received.body).get("tools"):
            self.side_calls.append(received)
            return SUMMARY if compacts else TITLE
        self.main_calls.append(received)
        return self.script.popleft() if len(self.script) > 1 else self.script[0]

    def runs(self, command, **more):
        if self.name == "codex":
            return Said(
                tools=(Tool(self.interface.shell, {"cmd": command, "yield_time_ms": 30_000, **more}),)
            )
        return Said(tools=(Tool(self.interface.shell, {"command": command, "description": "A chore"}),))

    def touches(self):
        return self.runs("touch new.txt", sandbox_permissions="require_escalated", justification="A chore")

    async def types(self, text, *answers):
        await self.terminal.hides(r"(?i:esc (to )?interrupt)")  # or the text would be queued, or refused
        self.script = deque(answers) or self.script
        await self.terminal.submit(text)

    async def escapes(self):
        await self.terminal.press("Escape")
        if self.name == "opencode":
            await self.terminal.shows("again to interrupt")
            await self.terminal.press("Escape")

    async def reaches(self, state, session_id=None, step_ms=0):
        """The proxy's clock stands still, unless a step is given and no call is open."""
        seen = []

        async def is_there():
            session = await self.world.session(session_id or self.main_calls[0].id)
            seen.append((session["state"], session["reason"]))
            if seen[-1] != state and all(call["outcome"] != "open" for call in session["calls"]):
                self.world.wait(step_ms)
            return seen[-1] == state

        try:
            await until(is_there)
        except TimeoutError:
            screen = await self.terminal.tmux("capture-pane", "-p")
            raise AssertionError(f"never {state}, but {list(dict.fromkeys(seen))}:\n{screen}") from None

    async def rests(self, at_once=False, session_id=None):
        await self.reaches(INPUT, session_id, step_ms=0 if at_once else 5_000)
        await self.reaches(("suspend", "checkpoint"), session_id, step_ms=30_000)
