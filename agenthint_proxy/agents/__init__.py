"""What is particular to one agent: its headers, wording, hooks and recipe.

A new agent is one file here that defines an `AGENT`, and its name in `AGENTS`.
"""

from pathlib import Path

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
from agenthint_proxy.agents.base import Agent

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


def agent_started_by(program: str) -> Agent:
    """Of any other program, nothing in particular is known."""
    name = Path(program).stem
    return next((agent for agent in AGENTS if agent.program == name), Agent(name))
