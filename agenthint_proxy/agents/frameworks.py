"""Agents that send no id and have no hooks: at most a name, a recipe and some wording."""

from agenthint_proxy.agents.base import Agent
from agenthint_proxy.agents.recipes import openai_sdk

AGENTS = (
    Agent("openai-agents", user_agents=("agents/",), recipe=openai_sdk),
    Agent("pydantic-ai", user_agents=("pydantic-ai/",), recipe=openai_sdk),
    Agent("langchain", recipe=openai_sdk),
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
        recipe=openai_sdk,
        system_prompts=("Act as an expert",),
        note_wording=("I added these files to the chat", "# Fix any errors below", "I ran this command:"),
    ),
    Agent("mini-swe-agent", recipe=openai_sdk),
    Agent("openai", recipe=openai_sdk),
)
