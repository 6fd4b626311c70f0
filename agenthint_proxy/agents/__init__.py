"""What is particular to one agent: its headers, wording and hooks. `launch/` starts it.

A new agent is one file here that defines an `AGENT`, and its name in `AGENTS`.
"""

from agenthint_proxy.agents import (
    claude_code,
    codex,
    copilot,
    frameworks,
    mastra,
    mistral_vibe,
    opencode,
    pi,
    qwen_code,
)

AGENTS = (
    claude_code.AGENT,
    codex.AGENT,
    opencode.AGENT,
    pi.AGENT,
    qwen_code.AGENT,
    mastra.AGENT,
    mistral_vibe.AGENT,
    copilot.AGENT,
    *frameworks.AGENTS,
)

BY_NAME = {name: agent for agent in AGENTS for name in (agent.name, agent.program) if name}
