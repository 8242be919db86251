"""Reads the settings files that people write: any line ending, a BOM, and bounded size."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Any

from opforge.base.errors import ConfigError

MAX_BYTES = 2 * 1024 * 1024
MAX_DEPTH = 32

_LONG_DOTTED_KEY = r"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){64}"""


def read_text(path: Path) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as problem:
        raise ConfigError(f"cannot read {path}: {problem.strerror}") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(
            f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB",
            fix="check that it is the right file; a glob can stand for a long list of sources",
        )
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as problem:
        line = data.count(b"\n", 0, problem.start) + 1
        raise ConfigError(f"{path}, line {line}: not UTF-8", fix="save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def too_deep(path: Path) -> ConfigError:
    return ConfigError(f"{path} nests deeper than the limit of {MAX_DEPTH}", fix="flatten it")


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    _refuse_long_dotted_keys(path, text)
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise too_deep(path) from None
    except ValueError as problem:
        raise ConfigError(
            f"{path} is not valid TOML", str(problem), fix="correct the syntax there"
        ) from None
    if _is_deeper(document, MAX_DEPTH):
        raise too_deep(path)
    return document


def _refuse_long_dotted_keys(path: Path, text: str) -> None:
    # tomllib takes quadratic time on them, so the depth check after parsing would come too late.
    if text.count(".") > 1000 and re.search(_LONG_DOTTED_KEY, text):
        raise too_deep(path)


def _is_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(child, levels - 1) for child in children)
