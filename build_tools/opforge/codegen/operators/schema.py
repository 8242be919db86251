"""Parses operator schemas without torch.

The grammar is a subset of torch's and `str(schema)` is canonical. A schema that torch rejects
aborts the process that loads the library, so nothing reaches C++ that was not understood here.
"""

import keyword
import math
import re
from dataclasses import dataclass

from opforge.base.errors import ConfigError, suggest

MAX_LENGTH = 8192
LISTABLE_TYPES = ("Tensor", "int", "SymInt", "float", "bool", "str")
ENUM_TYPES = ("ScalarType", "Layout", "MemoryFormat", "Device")
TYPES = (*LISTABLE_TYPES, *ENUM_TYPES, "Scalar", "Generator")

_CPP_SPELLINGS = {"double": "float", "int64_t": "int", "long": "int", "string": "str"}
_NAMED_DEFAULTS = {
    "ScalarType": ("float", "long"),
    "Layout": ("strided",),
    "MemoryFormat": ("contiguous_format",),
}

_NAME = r"[A-Za-z_]\w*"
_STRING = r""""[^"]*"|'[^']*'"""
_SCHEMA = re.compile(rf"({_NAME})(?:\.({_NAME}))? ?\((.*)\) ?-> ?(.+)", re.ASCII)
_ITEM = re.compile(
    rf"(?P<base>{_NAME})(?P<alias>!|\([a-z]\w*!?\))?(?P<holes>\?(?=\[))?"
    r"(?P<list>\[(?P<length>[1-9]\d?)?\])?(?P<optional>\?)?"
    rf"(?: (?P<name>{_NAME})(?: ?= ?(?P<default>.+))?)?",
    re.ASCII,
)
_EXAMPLE = "write it like: scale(Tensor input, float factor=1.0) -> Tensor"


@dataclass(frozen=True)
class Type:
    base: str
    alias: str = ""  # `(a!)` in `Tensor(a!)`
    holes: bool = False  # `Tensor?[]`
    is_list: bool = False
    length: int | None = None
    optional: bool = False

    @property
    def is_written(self) -> bool:
        return "!" in self.alias

    def __str__(self) -> str:
        brackets = f"[{self.length or ''}]" if self.is_list else ""
        return f"{self.base}{self.alias}{'?' * self.holes}{brackets}{'?' * self.optional}"


@dataclass(frozen=True)
class Argument:
    """An argument or a result. `default` is canonical schema text."""

    type: Type
    name: str = ""
    default: str | None = None
    keyword_only: bool = False

    def __str__(self) -> str:
        default = "" if self.default is None else f"={self.default}"
        return f"{self.type} {self.name}{default}".rstrip()


@dataclass(frozen=True)
class Schema:
    name: str
    overload: str
    arguments: tuple[Argument, ...]
    results: tuple[Argument, ...]

    @property
    def full_name(self) -> str:
        return f"{self.name}.{self.overload}" if self.overload else self.name

    @property
    def identifier(self) -> str:
        """What the operator is called in generated C++ and Python."""
        return self.full_name.replace(".", "_")

    @property
    def positional(self) -> tuple[Argument, ...]:
        return tuple(argument for argument in self.arguments if not argument.keyword_only)

    @property
    def keyword_only(self) -> tuple[Argument, ...]:
        return self.arguments[len(self.positional) :]

    def __str__(self) -> str:
        star = ["*"] if self.keyword_only else []
        arguments = ", ".join(map(str, [*self.positional, *star, *self.keyword_only]))
        results = ", ".join(map(str, self.results))
        bare = len(self.results) == 1 and not self.results[0].name
        return f"{self.full_name}({arguments}) -> {results if bare else f'({results})'}"


def parse(text: str) -> Schema:
    """Parses one schema. An error says what is wrong, and the caller adds where."""
    if len(text) > MAX_LENGTH:
        raise ConfigError(
            f"the schema is longer than the limit of {MAX_LENGTH} characters",
            fix="group its arguments in lists",
        )
    text = re.sub(rf"({_STRING})|\s+", lambda found: found[1] or " ", text).strip()
    if re.match(rf"{_NAME}::", text):
        raise ConfigError("the schema names a namespace", fix="leave that to the 'namespace' key")
    found = _SCHEMA.fullmatch(text)
    if not found:
        raise ConfigError("the schema is not NAME(ARGUMENTS) -> RESULTS", fix=_EXAMPLE)
    name, overload, arguments, results = found.groups("")
    # The further names are attributes of the objects under `torch.ops`.
    _check_name(name, "an operator", "name")
    _check_name(overload, "an overload", "default", "op", "overloads")
    return Schema(name, overload, _arguments(arguments), _results(results))


def _arguments(text: str) -> tuple[Argument, ...]:
    arguments: dict[str, Argument] = {}
    keyword_only = after_default = False
    for item in _split(text):
        if item == "*" and not keyword_only:
            keyword_only = True
            continue
        argument = _item(item, keyword_only)
        if not argument.name:
            raise ConfigError(f"the argument '{item}' needs a type and a name", fix=_EXAMPLE)
        if argument.name in arguments:
            raise ConfigError(f"two arguments are named '{argument.name}'", fix="rename one")
        if after_default and argument.default is None and not keyword_only:
            raise ConfigError(
                f"'{argument.name}' has no default but follows an argument that has one",
                fix="give it a default, move it forward, or put it after a '*'",
            )
        after_default |= argument.default is not None
        arguments[argument.name] = argument
    return tuple(arguments.values())


def _results(text: str) -> tuple[Argument, ...]:
    items = _split(text[1:-1]) if text[0] == "(" and text[-1] == ")" else [text]
    results = tuple(_item(item, keyword_only=False) for item in items)
    if any(result.default is not None for result in results):
        raise ConfigError("a result cannot have a default", fix="remove it")
    return results


def _split(text: str) -> list[str]:
    """Split at the commas that are outside strings and brackets."""
    items: list[list[str]] = [[]]
    for token in re.findall(rf"{_STRING}|\[[^\[\]]*\]|.", text):
        if token == ",":
            items.append([])
        else:
            items[-1].append(token)
    return ["".join(item).strip() for item in items] if text.strip() else []


def _item(text: str, keyword_only: bool) -> Argument:
    found = _ITEM.fullmatch(text)
    if not found:
        raise ConfigError(f"cannot read {text!r:.60} as TYPE NAME or TYPE NAME=VALUE", fix=_EXAMPLE)
    kind = Type(
        base=found["base"],
        alias=found["alias"] or "",
        holes=bool(found["holes"]),
        is_list=bool(found["list"]),
        length=int(found["length"]) if found["length"] else None,
        optional=bool(found["optional"]),
    )
    _check_type(kind)
    name = found["name"] or ""
    _check_name(name, "an argument")
    default = found["default"] and _default(found["default"], kind, name)
    return Argument(kind, name, default, keyword_only)


def _check_type(kind: Type) -> None:
    if kind.base not in TYPES:
        fix = suggest(_CPP_SPELLINGS.get(kind.base, kind.base), TYPES)
        raise ConfigError(f"unknown type '{kind.base:.60}'", fix=fix)
    if kind.base != "Tensor" and (kind.alias or kind.holes):
        raise ConfigError(
            f"unsupported type '{kind}'", fix="use '(a!)', '(a)' and '?[]' on Tensor only"
        )
    if kind.base == "Generator" and not kind.optional:
        raise ConfigError(f"unsupported type '{kind}'", fix="write 'Generator?'")
    if kind.is_list and kind.base not in LISTABLE_TYPES:
        raise ConfigError(
            f"unsupported type '{kind}'", fix=f"use a list of: {', '.join(LISTABLE_TYPES)}"
        )


def _check_name(name: str, role: str, *taken: str) -> None:
    if keyword.iskeyword(name) or name.startswith("__") or name in ("Ellipsis", "NoneType", *taken):
        raise ConfigError(
            f"Python or torch reserves '{name}', so it cannot name {role}", fix="rename it"
        )


def _default(text: str, kind: Type, name: str) -> str:
    value: str | None = None
    if text == "None":
        value = text if kind.optional else None
    elif not kind.is_list:
        value = _constant(text, kind.base)
    elif kind.optional:
        raise ConfigError(f"'{kind} {name}' can only default to None", fix="drop the '?'")
    elif text[0] == "[" and text[-1] == "]" and kind.base in ("int", "SymInt", "float", "bool"):
        items = [_constant(item, kind.base) for item in _split(text[1:-1])]
        if all(items) and (kind.base != "bool" or kind.length in (None, len(items))):
            value = f"[{', '.join(map(str, items))}]"
    elif kind.length and kind.base in ("int", "SymInt") and (item := _constant(text, kind.base)):
        value = f"[{', '.join([item] * kind.length)}]"
    if value is None:
        raise ConfigError(
            f"{text!r:.60} is not a default that '{kind} {name}' can have",
            fix=f"write '{kind}? {name}=None'"
            if text == "None"
            else 'use a value of that type, such as 1, 1e-5, True, [1, 2] or "plain ASCII"',
        )
    return value


def _constant(text: str, base: str) -> str | None:
    if base in ("int", "SymInt", "Scalar") and re.fullmatch(r"-?[0-9]{1,19}", text):
        return str(int(text)) if abs(int(text)) < 2**63 else None
    if base in ("float", "Scalar") and re.fullmatch(r"-?[0-9.]+([eE][-+]?[0-9]+)?", text):
        try:
            number = float(text)
        except ValueError:
            return None
        return repr(number) if number == 0 or 1e-307 < abs(number) < math.inf else None
    if base == "str" and re.fullmatch(_STRING, text):
        plain = text.isascii() and text.isprintable() and not {'"', "\\"} & set(text[1:-1])
        return f'"{text[1:-1]}"' if plain else None
    known = ("True", "False") if base == "bool" else _NAMED_DEFAULTS.get(base, ())
    return text if text in known else None
