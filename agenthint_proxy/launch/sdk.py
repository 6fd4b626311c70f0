"""Any other program. It is redirected by an SDK's base-URL variable, and only to a given upstream."""

import json
from pathlib import Path

from agenthint_proxy.launch.address import OPENAI, SDKS, GivenUpstream, ProxyAddress, Sdk
from agenthint_proxy.launch.base import Command, Launch, Launcher, Overlay, Recipe

NODE_HOOK = Path(__file__).with_name("node_fetch.cjs")


def _upstreams(command: Command, address: ProxyAddress) -> dict[Sdk, GivenUpstream]:
    """For each variable that is to be set, the upstream that it belongs to."""
    chosen = {}
    for sdk in command.sdks or SDKS:
        candidates = [address.upstream_at(sdk.configured(command.environment))]
        candidates += [upstream for upstream in address.upstreams if upstream.sdk is sdk]
        candidates += [address.upstream_for(sdk), *address.upstreams] if command.sdks else []
        if upstream := next(filter(None, candidates), None):
            chosen[sdk] = upstream
    main = next(iter(address.upstreams), None)
    is_main = main and (not main.is_named or len(address.upstreams) == 1)
    if main and is_main and main not in chosen.values() and not command.sdks:
        chosen.setdefault(main.sdk or OPENAI, main)
    return chosen


def _variables(command: Command, address: ProxyAddress) -> dict[str, str]:
    variables: dict[str, str] = {}
    for sdk, upstream in _upstreams(command, address).items():
        base_url = address.through(sdk.configured(command.environment), sdk) or address.base_url(
            upstream, sdk
        )
        own, *others = sdk.url_variables
        variables |= dict.fromkeys([own, *filter(command.environment.get, others)], base_url)
    return variables


def _unconnected(command: Command, address: ProxyAddress) -> list[str]:
    connected = _upstreams(command, address).values()
    return [
        f"no variable stands for the upstream {each.name}; its base URL is {address.base_url(each)}"
        for each in address.upstreams
        if each not in connected
    ]


def _overlay(launch: Launch) -> Overlay:
    command, address = launch.command, launch.address
    overlay = Overlay(command.arguments, _variables(command, address), _unconnected(command, address))
    for sdk, upstream in _upstreams(command, address).items():
        # The SDK's own key stays in its variable, for the program may call its own provider too.
        if key := launch.keys.key_for(upstream, sdk):
            overlay.variables[sdk.key_variable] = key
    if command.model:
        overlay.notices.append("--model has no effect here, as this command is not one of the known agents")
    hook = f"--require {json.dumps(str(NODE_HOOK), ensure_ascii=False)}"
    overlay.variables["NODE_OPTIONS"] = f"{command.environment.get('NODE_OPTIONS', '')} {hook}".strip()
    return overlay


def _recipe(address: ProxyAddress, model: str) -> Recipe:
    command = Command("", (), {})
    notes = ["`agenthint-proxy run -- COMMAND` does this for you.", *_unconnected(command, address)]
    if address.headers:
        notes.append(f"Give an OpenAI client default_headers={dict(address.headers)}.")
    return Recipe(_variables(command, address) | address.anthropic_headers, note="\n# ".join(notes))


LAUNCHER = Launcher(
    _overlay,
    _recipe,
    settings_files=(".env", ".env.local", "./.env.*", "./*.env", "./*/.env", "./*/*.env", "./src/*/.env"),
    # Upper case yields to lower case, should the program set its own. For http, curl reads only the last.
    proxy_variables=("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"),
    asks_the_system=True,
)
