"""Agents that send no id and have no hooks: at most a name and some wording."""

from agenthint_proxy.agents.base import Agent

AGENTS = (
    Agent("openai-agents", user_agents=("agents/",)),
    Agent("pydantic-ai", user_agents=("pydantic-ai/",)),
    Agent(
        "smolagents",
        system_prompts=("You are an expert assistant who can solve any task using",),
        note_wording=(
            "Now proceed and carry out this plan.",
            "Error:\nError in code parsing",
            "Error:\nCode execution failed",
        ),
    ),
    Agent(
        "aider",
        user_agents=("aider/",),
        probes=True,
        system_prompts=("Act as an expert",),
        note_wording=("I added these files to the chat", "# Fix any errors below", "I ran this command:"),
    ),
)
