"""How an agent is started under `run`, and what `setup` prints for it.

Nothing here works out which provider an agent would choose. `run` only gets into the path.
"""

from pathlib import Path

from agenthint_proxy import agents
from agenthint_proxy.launch import claude_code, codex, opencode, pi, qwen_code, sdk
from agenthint_proxy.launch.base import Launcher

BY_PROGRAM = {
    agents.claude_code.AGENT.program: claude_code.LAUNCHER,
    agents.codex.AGENT.program: codex.LAUNCHER,
    agents.opencode.AGENT.program: opencode.LAUNCHER,
    agents.pi.AGENT.program: pi.LAUNCHER,
    agents.qwen_code.AGENT.program: qwen_code.LAUNCHER,
}
SDK_PROGRAMS = ("openai-agents", "pydantic-ai", "langchain", "aider", "mini-swe-agent", "openai")


def launcher_for(program: str) -> Launcher:
    return BY_PROGRAM.get(Path(program).stem, sdk.LAUNCHER)
