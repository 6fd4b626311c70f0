"""What the module of each agent is given, and what it provides."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from agenthint_proxy.launch.address import GivenUpstream, ProxyAddress, Sdk
from agenthint_proxy.launch.key_rule import KeyRule
from agenthint_proxy.launch.survey import Survey


@dataclass(frozen=True)
class Command:
    """What `run` was asked to start."""

    program: str
    arguments: tuple[str, ...]
    environment: Mapping[str, str]
    model: str | None = None
    sdks: tuple[Sdk, ...] = ()
    """Those that --api names."""
    hooks: bool | None = None
    """None leaves it to the agent's launcher."""
    model_hosts: tuple[str, ...] = ()

    def sdk_for(self, upstream: GivenUpstream) -> Sdk | None:
        """Whose API it speaks, where --api or the upstream itself shows that."""
        return self.sdks[0] if len(self.sdks) == 1 else upstream.sdk


@dataclass(frozen=True)
class Launch:
    command: Command
    address: ProxyAddress
    survey: Survey
    keys: KeyRule
    folder: Path
    """It is private, and lasts as long as the command. No key is written there."""
    with_hooks: bool
    for_tools: Mapping[str, str]
    """The variables that the agent's tools should have as they were. An empty one was not set."""


@dataclass
class Overlay:
    """How to start a command, with no change to the user's files."""

    arguments: tuple[str, ...]
    """In place of the command's."""
    variables: dict[str, str] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    """What the user should know before it starts."""


@dataclass(frozen=True)
class Recipe:
    """What `setup` prints."""

    environment: dict[str, str]
    files: dict[str, str] = field(default_factory=dict)
    note: str = ""


class CannotConnect(Exception):
    """Says why, and what the user can do."""


@dataclass(frozen=True)
class Launcher:
    overlay: Callable[[Launch], Overlay]
    """Raises CannotConnect."""
    recipe: Callable[[ProxyAddress, str], Recipe]
    """From a proxy and a model's name, the configuration that connects the agent."""
    settings_files: tuple[str, ...]
    """Where to survey, as patterns. A relative one is tried at home, and in every folder above the command or
    its script. One that starts with `./` is tried only in the working folder."""
    proxy_variables: tuple[str, ...] = ("HTTP_PROXY",)
    """Those to set where the user has not: the fewest and weakest that the agent obeys. Most agents use
    HTTP_PROXY for https too, which curl and git do not."""
    settings_beat_variables: bool = False
    """A proxy in its settings wins over ours, so ours cannot lead it round that one."""
    reads_all_proxy: bool = True
    asks_the_system: bool = False
    """On macOS and Windows it takes the system's proxy, unless a variable names one."""
    hooks_by_default: bool = True
    plugin: Path | None = None


def json_text(document: object) -> str:
    return json.dumps(document, indent=2)
