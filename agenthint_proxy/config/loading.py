"""Gathers the configuration: a flag beats a variable, which beats the file."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from agenthint_proxy.config.environment import CONFIG_FILE, default_state_dir, keys_in_variables, setting_in
from agenthint_proxy.config.errors import ConfigError
from agenthint_proxy.config.keys import Config, NamedUpstream
from agenthint_proxy.config.merging import merged
from agenthint_proxy.facts.amounts import MIB

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails


@dataclass(frozen=True)
class Settings:
    config: Config
    source: str = "defaults"
    error: str | None = None
    """The status's `config_error`. None at start, since an invalid file is refused."""

    @property
    def state_dir(self) -> Path:
        if self.config.state_dir:
            return Path(os.path.expanduser(self.config.state_dir))
        return default_state_dir()


def load(path: str | None = None, flags: Mapping[str, object] | None = None) -> Settings:
    """Raises ConfigError for a bad flag, variable or file.

    A bad file is never set aside, because it says where prompts go and how long sessions are kept.
    """
    if path == "":  # as from --config "$UNSET"
        raise ConfigError("--config: the file's name is empty")
    path = path or setting_in(CONFIG_FILE)
    return Settings(layered(from_file(path), keys_in_variables(), flags or {}), path or "defaults")


def layered(written: Mapping[str, object], *layers: Mapping[str, object]) -> Config:
    """Later layers win over the file, except where they have None. Raises ConfigError."""
    given = ({key: value for key, value in layer.items() if value is not None} for layer in layers)
    return validate(merged(written, *given))


def listening_address(port: int | None) -> tuple[str, int]:
    """Where `serve` would listen.

    The file is read only if it has a say, so that a bad edit does not fail a container's health check.
    """
    given = keys_in_variables() | ({"port": port} if port else {})
    config = validate(given) if given.keys() >= {"host", "port"} else load(flags=given).config
    return config.host, config.port


def from_file(path: str | None) -> dict[str, object]:
    if not path:
        return {}
    try:
        validate(written := _read(path))
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    return written


def _read(path: str) -> dict[str, Any]:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(MIB + 1)
        if len(data) > MIB:
            raise ConfigError("larger than 1 MiB, so not a configuration file")
        if not data.strip():
            raise ConfigError("the file is empty; {} gives the defaults")
        written = json.loads(data, object_pairs_hook=_without_repeats)
    except OSError as error:
        raise ConfigError(f"cannot be read ({error.strerror})") from None
    except UnicodeDecodeError:
        raise ConfigError("not UTF-8 text; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        raise ConfigError(
            f"invalid JSON at line {error.lineno}, column {error.colno}: {error.msg} "
            "(JSON takes straight double quotes, and no comments or trailing commas)"
        ) from None
    except (RecursionError, ValueError):
        raise ConfigError("nested too deeply, or holds a number too long to read") from None
    if not isinstance(written, dict):
        raise ConfigError("must hold one JSON object")
    return written


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ConfigError(f"{_printable(key)}: given twice")
        members[key] = value
    return members


def validate(values: Mapping[str, object]) -> Config:
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise ConfigError("; ".join(map(_explain, error.errors()[:5]))) from None


def _explain(error: "ErrorDetails") -> str:
    if not (place := [str(part) for part in error["loc"]]):  # two keys are at odds
        return error["msg"].removeprefix("Value error, ")
    if place[-1] == "[key]":  # what stands for a name may be a URL, with a key in it
        place[-2:] = [] if "/" in place[-2] else place[-2:-1]
    key, is_in_upstream = _printable(".".join(place)), place[0] == "upstreams" and len(place) > 1
    if error["type"] in ("model_type", "dict_type"):
        example = ', such as {"url": "http://localhost:8000/v1"}' if is_in_upstream and not place[2:] else ""
        return f"{key}: must be a JSON object{example}"
    if error["type"] == "missing":
        return f"{key}: is required"
    if error["type"] != "extra_forbidden":
        return f"{key}: {error['msg'].removeprefix('Value error, ').replace('Input should', 'must')}"
    import difflib  # here, as a valid configuration has no use for it

    paths = _key_paths(NamedUpstream if is_in_upstream else Config)
    known = {path.rpartition(".")[2].lower(): path for path in paths} | {path.lower(): path for path in paths}
    near = difflib.get_close_matches(".".join(place[2 * is_in_upstream :]).lower(), known, n=1)
    return f"{key}: unknown key" + (f", did you mean {known[near[0]]}?" if near else "")


def _key_paths(model: type[BaseModel], prefix: str = "") -> list[str]:
    paths = []
    for field in model.model_fields.values():
        paths.append(f"{prefix}{field.alias}")
        if isinstance(field.default, BaseModel):
            paths += _key_paths(type(field.default), f"{field.alias}.")
    return paths


def _printable(key: str) -> str:
    return key if key.isprintable() and key == key.strip() else ascii(key)
