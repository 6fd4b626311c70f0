"""Connects any program that reads an SDK's base-URL variable. A provider's key follows its variable."""

from pathlib import Path

from agenthint_proxy.agents.base import Command, Overlay
from agenthint_proxy.agents.connection import APIS, OPENAI, Api, Connection, Upstream
from agenthint_proxy.agents.recipes import Recipe
from agenthint_proxy.facts.request import UNNAMED_UPSTREAM


def providers(command: Command) -> dict[str, str]:
    urls = (api.configured(command.environment) for api in command.apis or APIS)
    return {UNNAMED_UPSTREAM: url} if (url := next(filter(None, urls), None)) else {}


def _upstreams(command: Command, connection: Connection) -> dict[Api, Upstream]:
    """For each variable that is to be set, the upstream that it belongs to."""
    chosen = {}
    for api in command.apis or APIS:
        pointed_at = connection.serving(api.configured(command.environment))
        candidates = [pointed_at, *(upstream for upstream in connection.given if upstream.api is api)]
        candidates += [connection.choose(api), connection.upstreams[0]] if command.apis else []
        # What the user has named comes before what a variable happened to hold.
        if upstream := min(filter(None, candidates), key=lambda each: not each.given, default=None):
            chosen[api] = upstream
    main = next(iter(connection.given), None)
    is_main = main and (not main.is_named or len(connection.given) == 1)
    if main and is_main and main not in chosen.values() and not command.apis:
        api = main.api or OPENAI
        if api not in chosen or not chosen[api].given:
            chosen[api] = main
    return chosen


def _variables(command: Command, connection: Connection) -> dict[str, str]:
    variables: dict[str, str] = {}
    for api, upstream in _upstreams(command, connection).items():
        base_url = connection.base_url(upstream, api)
        if upstream.serves(configured := api.configured(command.environment)):
            base_url = connection.through(configured or "", api) or base_url
        own, *others = api.url_variables
        variables |= dict.fromkeys([own, *filter(command.environment.get, others)], base_url)
    return variables


def _unconnected(command: Command, connection: Connection) -> list[str]:
    connected = _upstreams(command, connection).values()
    return [
        f"no variable stands for the upstream {each.name}; its base URL is {connection.base_url(each)}"
        for each in connection.given
        if each not in connected
    ]


def connect(command: Command, connection: Connection, folder: Path) -> Overlay:
    notices = _unconnected(command, connection)
    if command.model:
        notices.append("--model has no effect here, as this command is not one of the known agents")
    return Overlay(command.arguments, _variables(command, connection), notices)


def recipe(connection: Connection, model: str) -> Recipe:
    command = Command((), {})
    notes = ["`agenthint-proxy run -- COMMAND` does this for you.", *_unconnected(command, connection)]
    if connection.headers:
        notes.append(f"Give an OpenAI client default_headers={dict(connection.headers)}.")
    return Recipe(_variables(command, connection) | connection.anthropic_headers, note="\n# ".join(notes))
