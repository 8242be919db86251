"""Reads the settings files that people write: any line ending, a BOM, and bounded size."""

import codecs
import json
import os
import re
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any

from opforge.base import limits, toml
from opforge.base.errors import ConfigError

_LONG_DOTTED_KEY = r"""(?:\.[ \t]*(?:[\w-]+|"[^"\n]*"|'[^'\n]*')[ \t]*){64}"""


def read_text(path: Path) -> str:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # opening a pipe would wait for ever
            raise ConfigError(f"{path} is not a regular file", fix="replace it with one")
        with open(path, "rb") as file:
            data = file.read(limits.MAX_BYTES + 1)
    except OSError as problem:
        raise ConfigError(
            f"cannot read {path}: {problem.strerror}", fix="correct that path or file"
        ) from None
    if len(data) > limits.MAX_BYTES:
        raise limits.too_large(path)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as problem:
        line = data.count(b"\n", 0, problem.start) + 1
        raise ConfigError(f"{path}, line {line}: not UTF-8", fix="save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    # tomllib takes quadratic time on a dotted key, so the check after parsing would come too late.
    if text.count(".") > 1000 and re.search(_LONG_DOTTED_KEY, text):
        raise limits.too_deep(path)
    document: dict[str, Any] = _parse(path, text, toml.loads, toml.TOMLDecodeError, "TOML")
    return document


def read_json(path: Path) -> Any:
    return _parse(path, read_text(path), json.loads, json.JSONDecodeError, "JSON")


def _parse(
    path: Path, text: str, parser: Callable[[str], Any], mistake: type[ValueError], language: str
) -> Any:
    try:
        document = parser(text)
    except mistake as problem:
        raise ConfigError(
            f"{path} is not valid {language}", str(problem), fix="correct the syntax there"
        ) from None
    except RecursionError:
        raise limits.too_deep(path) from None
    except ValueError:  # from `int`, which has a limit of its own
        raise limits.long_number(path) from None
    limits.check_document(path, document)
    return document


def value_at(document: Any, key: str) -> Any:
    """The value under a dotted key; None if it is missing, or a table on the way is no table."""
    for name in key.split("."):
        document = document.get(name) if isinstance(document, dict) else None
    return document
