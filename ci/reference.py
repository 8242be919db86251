"""Writes the JSON schemas, and the manual's pages on the settings and the command line.

They come from the settings' dataclasses, with the docstring below each field, and from the parser.
`nox -s docs` runs this, and a unit test fails if a file is out of date.
"""

import argparse
import ast
import dataclasses
import inspect
import json
import types
from collections.abc import Iterable, Iterator
from datetime import date
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin

from opforge.cli.parser import make_parser
from opforge.codegen.operators import backends, spec
from opforge.project import settings
from opforge.release import settings as release

ROOT = Path(__file__).resolve().parent.parent
BANNER = "<!-- Written by ci/reference.py. Edit the source, and run `nox -s docs`. -->"

SCALARS = {str: "string", bool: "boolean", int: "integer"}
# The tool reads these fields later than their tables, so their annotations say less.
LATE_TYPES: dict[tuple[type, str], Any] = {
    (settings.Settings, "release"): release.ReleaseSettings,
    (spec.FileTable, "version"): Literal[1],
    (spec.FileTable, "operators"): tuple[spec.OperatorTable, ...],
    (spec.OperatorTable, "backward"): Literal["none", "manual"] | dict[str, str],
}
KEY_NAMES: dict[tuple[type, str], list[str]] = {
    (spec.OperatorTable, "dispatch"): [*backends.names(), backends.FALLBACK],
    (spec.OperatorTable, "exceptions"): [*spec.RULES],
}

# Each has its heading, its introduction, and the classes whose own fields it lists.
SECTIONS: list[tuple[str, str, list[type]]] = [
    (
        "Project keys",
        "In `[tool.opforge]`. Beside a [setup.py](setup-py.md), no key is required.",
        [settings.Settings],
    ),
    (
        "Sources and options",
        "In a library, a test, a group, `common` or an entry of `add-when`.",
        [settings.Inputs],
    ),
    (
        "Libraries and tests",
        'In `[tool.opforge.libraries."NAME"]` and `[tool.opforge.tests.NAME]`. The first two also '
        "go in a group. `python-module` is only for libraries, and `torch` only for tests.",
        [settings.Group, settings.BinarySettings, settings.LibrarySettings, settings.TestSettings],
    ),
    ("Protos", "In `protos`.", [settings.Protos]),
    ("Flags", "In each of [your own flags](flags.md#your-own-flags).", [settings.Flag]),
    ("Releases", "In [`[tool.opforge.release]`](releasing.md).", [release.ReleaseSettings]),
    ("Variants", "In each of `variants`.", [release.Variant]),
    ("Smoke matrix", "In each entry of `matrix`.", [release.MatrixEntry]),
    ("ops.yaml", "At the top of [ops.yaml](operators.md).", [spec.FileTable]),
    (
        "Operators",
        "In each of `operators`. `like` goes in `fake`.",
        [spec.OperatorTable, spec.FakeTable],
    ),
    ("Allowed breaks", "In each of `allowed-breaks`.", [spec.AllowedBreak]),
]


def descriptions(table: type) -> dict[str, str]:
    """The docstrings of the fields that this class itself declares."""
    (definition,) = ast.parse(inspect.getsource(table)).body
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for statement, following in pairwise([*definition.body, None]):
        match statement, following:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = " ".join(text.split())
            case ast.AnnAssign(target=ast.Name(name)), _:
                raise SystemExit(f"{table.__name__}.{name} needs a docstring below it")
    return found


def key_of(field: dataclasses.Field[Any]) -> str:
    return field.name.replace("_", "-")


def is_required(field: dataclasses.Field[Any]) -> bool:
    return field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING


def type_of(table: type, field: dataclasses.Field[Any]) -> Any:
    return LATE_TYPES.get((table, field.name), field.type)


def alternatives(kind: Any) -> list[Any]:
    if get_origin(kind) in (Union, types.UnionType):
        return [item for item in get_args(kind) if item is not type(None)]
    return [kind]


def schema_of(annotation: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    """The schema of a type. Those of the dataclasses that it names go into `definitions`."""
    kind, *others = alternatives(annotation)
    origin, arguments = get_origin(kind), get_args(kind)
    if others:
        return {"anyOf": [schema_of(item, definitions) for item in (kind, *others)]}
    if origin is Literal:
        return {"enum": [*arguments]}
    if origin is tuple:
        return {"type": "array", "items": schema_of(arguments[0], definitions)}
    if origin is dict:
        return {"type": "object", "additionalProperties": schema_of(arguments[1], definitions)}
    if kind is date:
        return {"type": "string", "format": "date"}
    if kind in SCALARS:
        return {"type": SCALARS[kind]}
    definitions[kind.__name__] = table_schema(kind, definitions)
    return {"$ref": f"#/definitions/{kind.__name__}"}


def table_schema(table: type, definitions: dict[str, Any]) -> dict[str, Any]:
    texts = {name: text for base in table.__mro__[:-1] for name, text in descriptions(base).items()}
    properties = {}
    for field in dataclasses.fields(table):
        value = {"description": texts[field.name]} | schema_of(type_of(table, field), definitions)
        if field.default not in (dataclasses.MISSING, None, (), ""):
            value["default"] = field.default
        if names := KEY_NAMES.get((table, field.name)):
            value["propertyNames"] = {"enum": names}
        properties[key_of(field)] = value
    schema = {"type": "object", "additionalProperties": False, "properties": properties}
    required = [key_of(field) for field in dataclasses.fields(table) if is_required(field)]
    return schema | {"required": required} if required else schema


def schema_file(table: type, name: str, title: str) -> str:
    definitions: dict[str, Any] = {}
    schema = table_schema(table, definitions)
    if table is settings.Settings:  # without `libraries`, the project's own build is used
        schema["dependencies"] = {"libraries": schema.pop("required")}
    identifier = f"https://opforge.invalid/{name}"  # validate-pyproject needs one, but fetches none
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "$id": identifier, "title": title}
    return json.dumps(head | schema | {"definitions": definitions}, indent=2) + "\n"


def type_in_words(kind: Any) -> str:
    origin = get_origin(kind)
    if origin is Literal:
        return ", ".join(f"`{json.dumps(choice)}`" for choice in get_args(kind))
    return "list" if origin is tuple else "date" if kind is date else SCALARS.get(kind, "table")


def markdown_table(heads: list[str], rows: Iterable[list[str]]) -> str:
    lines = (f"| {' | '.join(cell.replace('|', '&#124;') for cell in row)} |" for row in rows)
    return "\n".join([f"| {' | '.join(heads)} |", "|---" * len(heads) + "|", *lines])


def key_rows(table: type) -> Iterator[list[str]]:
    texts = descriptions(table)
    for field in (field for field in dataclasses.fields(table) if field.name in texts):
        kind = ", ".join(map(type_in_words, alternatives(type_of(table, field))))
        if is_required(field):
            kind += "; required"
        elif field.default and field.default is not dataclasses.MISSING:
            kind += f"; default `{json.dumps(field.default)}`"
        yield [f"`{key_of(field)}`", kind, texts[field.name]]


def settings_page() -> str:
    parts = [
        "# Settings",
        BANNER,
        "These are all the keys of pyproject.toml and ops.yaml. "
        "[Configuration](configuration.md) shows them in use.",
    ]
    for heading, introduction, tables in SECTIONS:
        rows = (row for table in tables for row in key_rows(table))
        parts += [f"## {heading}", introduction, markdown_table(["Key", "Type", "Meaning"], rows)]
    return "\n\n".join(parts) + "\n"


def spelling(action: argparse.Action) -> str:
    if not action.option_strings:
        return f"[{action.metavar}]" if action.nargs == "?" else str(action.metavar)
    choices = "{" + ",".join(action.choices) + "}" if action.choices else None
    value = "" if action.nargs == 0 else choices or action.metavar or action.dest.upper()
    return f"{', '.join(action.option_strings)} {value}".strip()


def commands_page() -> str:
    (commands,) = [a for a in make_parser()._actions if isinstance(a, argparse._SubParsersAction)]
    parts = [
        "# Command line",
        BANNER,
        "`PROJECT` is the project's folder, by default the current one. "
        "[Targets, output and files](commands.md) has what the commands share.",
    ]
    actions = {name: parser._actions[1:] for name, parser in commands.choices.items()}  # less -h
    lines = {
        name: [f"- `{spelling(a)}`: {a.help}" for a in listed if a.metavar != "PROJECT"]
        for name, listed in actions.items()
    }
    users = {line: [n for n in lines if line in lines[n]] for own in lines.values() for line in own}
    shared = {line: names for line, names in users.items() if len(names) > 2}
    parts += ["## Shared options", "\n".join(f"{k} ({', '.join(v)})" for k, v in shared.items())]
    for name, parser in commands.choices.items():
        usage = ["opforge", name, *(spelling(a) for a in actions[name] if not a.option_strings)]
        summary = f"`{' '.join(usage)}`: {parser.description}."
        parts += [f"## {name}", summary, "\n".join(k for k in lines[name] if k not in shared)]
    return "\n\n".join(filter(None, parts)) + "\n"


def generated() -> dict[Path, str]:
    schemas, pages = ROOT / "build_tools/opforge/schemas", ROOT / "docs/reference"
    own, ops = "opforge.schema.json", "ops.schema.json"
    return {
        schemas / own: schema_file(settings.Settings, own, "[tool.opforge] in pyproject.toml"),
        schemas / ops: schema_file(spec.FileTable, ops, "opforge's ops.yaml"),
        pages / "settings.md": settings_page(),
        pages / "cli.md": commands_page(),
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
