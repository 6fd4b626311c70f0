"""The providers that Pi and opencode get for the given upstreams, beside their own."""

from typing import NamedTuple

from yarl import URL

from agenthint_proxy.launch.address import OPENAI, SDKS, ProxyAddress, Sdk
from agenthint_proxy.launch.base import CannotConnect, Launch, Overlay
from agenthint_proxy.launch.model_hosts import MODEL_HOSTS


class AddedProvider(NamedTuple):
    sdk: Sdk
    base_url: str
    """Up to and including /v1."""
    key_variable: str


def lasting_providers(address: ProxyAddress) -> dict[str, AddedProvider]:
    """By id, those that `setup` prints."""
    return {
        each.provider_id: AddedProvider(each.sdk or OPENAI, address.base_url(each), each.key_variable())
        for each in address.upstreams
    }


def added_providers(launch: Launch, model: str | None, overlay: Overlay) -> dict[str, AddedProvider]:
    """By id, those of `run`, the one to start on first. Their keys and any notices go into `overlay`."""
    command, added = launch.command, {}
    for upstream in launch.address.upstreams:
        if model:
            pointing = (sdk for sdk in SDKS if upstream.serves(sdk.configured(command.environment)))
            sdk = command.sdk_for(upstream) or next(pointing, OPENAI)
            variable, overlay.variables[variable] = launch.keys.for_added_provider(upstream, sdk)
            added[upstream.provider_id] = AddedProvider(sdk, launch.address.base_url(upstream), variable)
        elif any(upstream.serves(each.url) for each in launch.survey.mentions):
            continue
        elif URL(upstream.url).host_port_subcomponent not in MODEL_HOSTS:
            problem = (
                f"it has no provider at the upstream {upstream.name}, so name a model with run --model NAME"
            )
            if not upstream.is_named or not launch.survey.mentions:
                raise CannotConnect(problem)
            overlay.notices.append(problem)
    return added
