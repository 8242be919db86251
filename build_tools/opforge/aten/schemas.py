"""Reads the schemas of ATen's operators, which every torch ships, as far as torch 2.10 has them."""

import re
import zlib
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import yaml

OF_OLDEST_TORCH = Path(__file__).with_name("oldest_operators.txt")
"""A checksum of each operator's name and the names of its arguments."""

_SCHEMA = re.compile(r"(\w+)(?:\.(\w+))?\((.*)\) -> (.*)")
_BETWEEN_ARGUMENTS = re.compile(r", (?![^\[]*\])")
_ARGUMENT = re.compile(r"(?P<type>.*?)(?: (?P<name>\w+)(?:=(?P<default>.*))?)?")
_ALIAS = re.compile(r"\((\w+)[^)]*\)")
_MOST_NEW_ARGUMENTS = 3


class OperatorArgument(NamedTuple):
    """An argument or a result."""

    type: str
    name: str
    default: str | None
    written: str
    """The name of its alias set, if the operator writes to it."""
    is_output: bool


class AtenOperator(NamedTuple):
    name: str
    overload: str
    arguments: tuple[OperatorArgument, ...]
    results: tuple[OperatorArgument, ...]
    is_function: bool
    is_method: bool

    @property
    def full_name(self) -> str:
        return ".".join(filter(None, (self.name, self.overload)))

    @property
    def checksum(self) -> str:
        names = [self.full_name, *(argument.name for argument in self.arguments)]
        return f"{zlib.crc32(' '.join(names).encode()):08x}"


def all_in(file: Path) -> Iterator[AtenOperator]:
    """The other keys would take most of the time."""
    lines = re.findall(rb"(?m)^(?:- func|  variants|  cpp_no_default_args):.*", file.read_bytes())
    return map(_operator, yaml.load(b"\n".join(lines), yaml.CBaseLoader))


def stable_in(file: Path) -> Iterator[AtenOperator]:
    """An operator that has gained arguments since is offered without those."""
    oldest = set(OF_OLDEST_TORCH.read_text().split())
    for operator in all_in(file):
        yield from next(([o] for o in _earlier_forms(operator) if o.checksum in oldest), [])


def _earlier_forms(operator: AtenOperator) -> Iterator[AtenOperator]:
    optional = [argument for argument in operator.arguments if argument.default]
    for count in range(_MOST_NEW_ARGUMENTS + 1):
        for new in combinations(optional, count):
            yield operator._replace(arguments=tuple(a for a in operator.arguments if a not in new))


def _operator(entry: dict[str, Any]) -> AtenOperator:
    match = _SCHEMA.fullmatch(entry["func"])
    assert match, entry["func"]
    name, overload, arguments, results = match.groups("")
    positional, _, by_keyword = f", {arguments}".partition(", *")
    without_defaults, variants = (
        entry.get("cpp_no_default_args", ()),
        entry.get("variants", "function"),
    )
    parsed = [*_arguments(positional, False), *_arguments(by_keyword, True)]
    return AtenOperator(
        name,
        overload,
        tuple(a._replace(default=None) if a.name in without_defaults else a for a in parsed),
        tuple(_arguments(results[1:-1] if results.startswith("(") else results, False)),
        is_function="function" in variants,
        is_method="method" in variants,
    )


def _arguments(text: str, are_by_keyword: bool) -> Iterator[OperatorArgument]:
    for part in filter(None, _BETWEEN_ARGUMENTS.split(text)):
        alias = _ALIAS.search(part)
        written = alias[1] if alias and "!" in alias[0] else ""
        match = _ARGUMENT.fullmatch(_ALIAS.sub("", part, count=1))
        assert match
        is_output = bool(written) and are_by_keyword
        yield OperatorArgument(
            match["type"], match["name"] or "", match["default"], written, is_output
        )
