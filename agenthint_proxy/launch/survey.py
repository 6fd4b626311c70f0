"""A loose look at the text of a command's settings, in any format and with no order of precedence.

It never decides where a call goes. It says which hosts are worth reading, whether the command has a proxy of
its own, and which base URL a key stands beside.
"""

import contextlib
import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from yarl import URL

from agenthint_proxy.facts.amounts import MIB

READ_CHARACTERS = MIB
"""Of a larger file, only so much is read."""
SETTINGS_SUFFIXES = (".json", ".jsonc", ".toml", ".yaml", ".yml", ".env")
PROGRAM_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh")
INLINE_SETTINGS = "OPENCODE_CONFIG_CONTENT"

_IS = r"""["']?[ \t]*[:=][ \t]*["']?"""
_SETTING = r"""([^\s"',\\]+)"""
_URL_NAME = r"""base[-_]?url|api[-_]?base|(?<=openai_)endpoint|(?<=")api(?=")"""
_BASE_URL = re.compile(rf"(?i)\b(\w{{0,64}}?)(?:{_URL_NAME}){_IS}(https?://[^\s\"',\\]+)")
_KEY = re.compile(rf"(?i)\b(\w{{0,64}}?)(api_?key|auth_token|env_?key){_IS}{_SETTING}")
_PROXY = re.compile(rf"""(?i)(?:(?:https?|all)_?proxy|(?<=["-])proxy){_IS}[^\s"',]{{0,256}}[\w\]]:[/\d]""")
_YIELDING_PROXY = re.compile(
    r"""(?i)setdefault\(\s*["'](https?|all)_proxy|\.proxies( *= *[^ =]|\.update|\[)"""
)
"""Code that sets a proxy in a way that a variable overrides, as that of a `requests` session."""
_SETS_CAS = r"""\bSSL_CERT_(FILE|DIR)["'\] ]*=[^=\n]|setdefault\(\s*["']SSL_CERT_"""
_NO_PROXY = re.compile(rf"(?i)no_proxy{_IS}([^\n\"']+)")
_COMMENT = re.compile(r"(?m)^[ \t]*(?:#|//).*")
_REFERENCE = re.compile(r"\{env:(\w+)\}|\$\{(\w+)\}|\$(\w+)|\{file:([^{}\n]+)\}")
_TEMPLATE = re.compile(r"(example|sample|template|dist)(\.env)?$")
_TABLE_EDGE = re.compile(r"(?m)[{}]|^\[")


class Mention(NamedTuple):
    url: str
    prefix: str
    """What its name begins with, in lower case: `openai_` for OPENAI_BASE_URL, nothing for `baseUrl`."""
    key: str | None
    """The one that stands beside it."""
    source: str
    """The whole text that it was found in."""


class Survey:
    def __init__(
        self, patterns: Iterable[str], arguments: Sequence[str], environment: Mapping[str, str]
    ) -> None:
        self._environment = environment
        named = [word.rpartition("=")[2] for word in arguments]
        scripts = [word for word in arguments if word.endswith(PROGRAM_SUFFIXES)]
        code = "\n".join(_read(script) for script in scripts)
        files = [
            *_files(patterns, environment, scripts),
            *(each for each in named if each.endswith(SETTINGS_SUFFIXES)),
        ]
        self._texts = [self._filled(_read(file), Path(file).parent) for file in files]
        self._texts.append(self._filled(environment.get(INLINE_SETTINGS, ""), Path()))
        # Joined so that an option and its value read as a setting does.
        self._texts.append("=".join(arguments))
        self.mentions = [mention for text in self._texts for mention in self._mentions_in(text)]
        near_proxy = _around("proxy", "\n".join(self._texts))
        proxies, self.no_proxy = _PROXY.findall(near_proxy), _NO_PROXY.findall(near_proxy)
        self.names_a_proxy = bool(proxies or _YIELDING_PROXY.search(code))
        self.names_its_cas = bool(self.has(_SETS_CAS) or re.search(_SETS_CAS, code))
        self.names_all_proxy = any(each.lower().startswith("all") for each in proxies)

        others = [f"{name}={value}" for name, value in environment.items()]
        urls = [each.url for each in self.mentions]
        urls += [url for _, url in _BASE_URL.findall(_around("://", "\n".join([*others, code])))]
        self.origins = set(origins_of(urls))

    def has(self, pattern: str) -> bool:
        return any(re.search(pattern, text) for text in self._texts)

    def find(self, pattern: str) -> str | None:
        """The pattern's group, where it first occurs."""
        return next((found[1] for text in self._texts if (found := re.search(pattern, text))), None)

    def _filled(self, text: str, folder: Path) -> str:
        def value(use: re.Match[str]) -> str:
            if use[4]:
                return _read(folder / os.path.expanduser(use[4]), 4096).strip()
            name = use[1] or use[2] or use[3]
            return self._environment.get(name, f"${name}")

        return _REFERENCE.sub(value, _COMMENT.sub("", text))

    def _key(self, name: str, value: str) -> str:
        """A setting such as `env_key` has the name of a variable, and any other may have."""
        return self._environment.get(value, "" if name.lower().startswith("env") else value)

    def _mentions_in(self, text: str) -> Iterator[Mention]:
        for table in (each for each in _TABLE_EDGE.split(text) if "://" in each):
            if not (urls := [(name.lower(), url) for name, url in _BASE_URL.findall(_around("://", table))]):
                continue
            keys = [(prefix.lower(), self._key(name, value)) for prefix, name, value in _KEY.findall(table)]
            for prefix, url in urls:
                beside = [key for each, key in keys if each == prefix and key[:1] not in ("", "$", "!")]
                is_clear = len(beside) == [each for each, _ in urls].count(prefix) == 1
                yield Mention(url, prefix, beside[0] if is_clear else None, text)


def _around(word: str, text: str) -> str:
    """The lines that have it, which spares the patterns most of a large file."""
    return "\n".join(line for line in text.splitlines() if word in line.lower())


def origins_of(urls: Iterable[str]) -> Iterator[URL]:
    for url in urls:
        with contextlib.suppress(ValueError):
            yield URL(url).origin()


def _files(patterns: Iterable[str], environment: Mapping[str, str], scripts: list[str]) -> list[str]:
    folders, found = _folders(scripts), []
    for pattern in patterns:
        if variable := re.match(r"\$(\w+)(.*)", pattern):
            root = os.path.expanduser(environment.get(variable[1], ""))
            found += glob.glob(glob.escape(root) + variable[2]) if root else []
        elif pattern.startswith("./"):
            found += [each for each in sorted(glob.glob(pattern)) if not _TEMPLATE.search(each)]
        else:
            found += [
                each for at in folders for each in glob.glob(os.path.join(glob.escape(str(at)), pattern))
            ]
    return list(dict.fromkeys(map(os.path.abspath, found)))


def _folders(scripts: list[str]) -> list[Path]:
    """Home, those above the command and its script, and those above the repository of a linked worktree."""
    folders = []
    with contextlib.suppress(OSError):  # the working folder may have been deleted
        folders += [Path.cwd(), *Path.cwd().parents]
        folders += [
            each for script in filter(os.path.isfile, scripts) for each in Path(script).absolute().parents
        ]
    for folder in dict.fromkeys(folders):
        if link := _read(folder / ".git", 4096).removeprefix("gitdir:").strip():
            folders += (folder / link).parents
    return [*folders, Path(os.path.expanduser("~"))]


def _read(file: Path | str, limit: int = READ_CHARACTERS) -> str:
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(file):  # a pipe would be emptied, or would block
            with open(file, encoding="utf-8", errors="replace") as opened:
                return opened.read(limit)
    return ""
