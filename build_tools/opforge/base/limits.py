"""The limits on settings files, and their errors. docs/reference/configuration.md lists them.

Each lies far above what a project needs, and below where Python or a parser fails or crawls.
"""

import re
from collections.abc import Iterator

from opforge.base.errors import ConfigError

MAX_BYTES = 2 * 1024 * 1024
MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_DIGITS = 100
MAX_NAME_LENGTH = 255
MAX_PATTERN_LENGTH = 4096
MAX_TAG_DIRECTIVES = 100
MAX_PARENTHESES = 200

_TOO_LARGE = 10**MAX_DIGITS


def check_document(where: object, document: object) -> None:
    """Refuses too deep nesting and too long numbers in what a parser returned."""
    for value in _values(where, document):
        if isinstance(value, int) and abs(value) >= _TOO_LARGE:
            raise long_number(where)


def check_versions(where: object, settings: object) -> None:
    """Refuses strings that would overwhelm a parser of versions or requirements."""
    for text in _values(where, settings):
        if not isinstance(text, str) or len(text) <= MAX_DIGITS:
            continue
        if any(len(digits) > MAX_DIGITS for digits in re.findall(r"\d+", text)):
            raise long_number(where)
        if text.count("(") > MAX_PARENTHESES:
            raise ConfigError(
                f"{where}: {text!r:.60} has more than the limit of {MAX_PARENTHESES} parentheses",
                fix="simplify it",
            )


def check_name(where: object, name: str, limit: int = MAX_NAME_LENGTH) -> None:
    if len(name) > limit:
        raise ConfigError(
            f"{where}: {name!r:.60}... is longer than the limit of {limit} characters",
            fix="shorten it",
        )


def check_pattern(where: object, pattern: str) -> None:
    check_name(where, pattern, MAX_PATTERN_LENGTH)


def too_large(where: object) -> ConfigError:
    return ConfigError(
        f"{where} is larger than the limit of {MAX_BYTES >> 20} MiB",
        fix="check that it is the right file; a glob can stand for a long list of sources",
    )


def too_deep(where: object) -> ConfigError:
    return ConfigError(f"{where} nests deeper than the limit of {MAX_DEPTH}", fix="flatten it")


def long_number(where: object) -> ConfigError:
    return ConfigError(
        f"{where} holds a number longer than the limit of {MAX_DIGITS} digits", fix="shorten it"
    )


def _values(where: object, document: object) -> Iterator[object]:
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        yield from level
        holders = [value for value in level if isinstance(value, dict | list | tuple)]
        if not holders:
            return
        level = [v for held in holders for v in (held.values() if isinstance(held, dict) else held)]
    raise too_deep(where)
