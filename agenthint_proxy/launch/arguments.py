"""Finds an option among an agent's arguments."""

from collections.abc import Sequence


def take_option(arguments: Sequence[str], *names: str) -> tuple[list[str], tuple[str, ...]]:
    """The option's values, and the other arguments."""
    values, others, words = list[str](), list[str](), iter(arguments)
    for word in words:
        name, equals, attached = word.partition("=")
        if word == "--":
            others += [word, *words]
        elif name in names:
            values.append(attached if equals else next(words, ""))
        elif word[:2] in names:  # as in -cmodel=a
            values.append(word[2:])
        else:
            others.append(word)
    return values, tuple(others)


def option(arguments: Sequence[str], *names: str) -> str | None:
    """The last value, which is the one that counts."""
    return next(reversed(take_option(arguments, *names)[0]), None)
