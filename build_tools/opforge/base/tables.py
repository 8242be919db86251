"""Turns a table of a settings file into a frozen dataclass, or says which key is wrong.

A field `include_dirs` is the key `include-dirs`. Fields may be `str`, `bool`, `int`, `date`,
a `Literal`, `tuple[X, ...]`, `dict[str, X]`, another such dataclass, or a union of these.
"""

import dataclasses
import types
from datetime import date
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin

from opforge.base import limits
from opforge.base.errors import ConfigError, suggest

T = TypeVar("T")

_KIND_NAMES = {
    str: "a string",
    bool: "true or false",
    int: "a whole number",
    list: "a list",
    dict: "a table",
    date: "a date such as 2027-03-01 (without quotes)",
}


def read_table(model: type[T], table: object, file: object, key: str) -> T:
    """Checks and converts a table. `file` and `key` say where it stands, for errors."""
    return cast(T, _convert(model, table, file, key))


def _convert(kind: Any, value: Any, file: object, key: str) -> Any:
    is_union = get_origin(kind) in (Union, types.UnionType)
    options = [item for item in get_args(kind) if item is not type(None)] if is_union else [kind]
    kind = next((option for option in options if type(value) in _written_as(option)), None)
    if kind is None:
        wanted = " or ".join(dict.fromkeys(_describe(option) for option in options))
        as_list = isinstance(value, str) and any(list in _written_as(item) for item in options)
        raise ConfigError(
            f"{file}: {key} must be {wanted}, not {value!r:.60}",
            fix=f'write ["{value}"]' if as_list else f"write it as {wanted}",
        )
    if isinstance(value, str):
        _check_text(value, file, key)
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal and value not in arguments:
        choices = [str(choice).lower() for choice in arguments]
        raise ConfigError(f"{file}: {key} cannot be {value!r}", fix=suggest(str(value), choices))
    if origin is tuple:
        return tuple(_convert(arguments[0], v, file, f"{key}[{i}]") for i, v in enumerate(value))
    if origin is dict:
        for name in map(str, value):
            _check_text(name, file, f"a key of {key}")
            limits.check_name(f"{file}: {key}", name)
        return {k: _convert(arguments[1], v, file, _child(key, k)) for k, v in value.items()}
    return _build(kind, value, file, key) if dataclasses.is_dataclass(kind) else value


def _check_text(text: str, file: object, key: str) -> None:
    if "\0" in text:
        raise ConfigError(f"{file}: {key} holds a NUL character", fix="remove it")


def _build(model: Any, table: dict[str, Any], file: object, key: str) -> Any:
    fields = {field.name.replace("_", "-"): field for field in dataclasses.fields(model)}
    for name in table:
        if name not in fields:
            raise ConfigError(
                f"{file}: unknown key '{name!s:.100}' in {key}", fix=suggest(str(name), fields)
            )
    values = {}
    for name, field in fields.items():
        if name in table:
            values[field.name] = _convert(field.type, table[name], file, _child(key, name))
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise ConfigError(f"{file}: {key} lacks the key '{name}'", fix=f"add '{name}' there")
    return model(**values)


def _written_as(kind: Any) -> set[type]:
    origin = get_origin(kind)
    if origin is Literal:
        return {type(choice) for choice in get_args(kind)}
    if origin is tuple:
        return {list}
    return {dict} if origin is dict or dataclasses.is_dataclass(kind) else {kind}


def _describe(kind: Any) -> str:
    return " or ".join(sorted(_KIND_NAMES.get(t, f"a {t.__name__}") for t in _written_as(kind)))


def _child(key: str, name: object) -> str:
    if " " in key:  # a description, such as "operator scale"
        return f"'{name}' of {key}"
    return f'{key}."{name}"' if "." in str(name) else f"{key}.{name}"
