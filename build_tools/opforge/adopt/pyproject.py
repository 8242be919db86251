"""Edits a pyproject.toml, keeping the tables and comments that it has."""

from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import InlineTable, Table

from opforge.adopt import front_ends
from opforge.adopt.version import VersionSource
from opforge.project import origin

_WIDTH = 100
_INLINE = ("readme", "version", "dependencies")


def updated(
    root: Path,
    text: str,
    project: dict[str, Any],
    version: VersionSource,
    settings: dict[str, Any],
    requires: list[str],
    new_files: dict[str, bytes],
) -> str:
    """A file that the new text names is added to `new_files`."""
    document: dict[str, Any] = tomlkit.parse(f"{text.rstrip()}\n\n".lstrip("\n"))
    build_system = document.setdefault("build-system", tomlkit.table())
    build_system["requires"] = [origin.requirement(), *requires]
    build_system["build-backend"] = "opforge.backend"
    build_system.pop("backend-path", None)
    tools = document.get("tool", {})
    directives = tools.get("setuptools", {}).get("dynamic", {})
    added: dict[str, Any] = {"version": {"attr": version.attribute}} if version.attribute else {}
    computed = {*directives, *added, *(["version"] if version.scm is not None else [])}
    if "project" in document:
        _fill_dynamic(document["project"], project, computed)
    else:
        first = {"name": project["name"], "version": project["version"], "dynamic": []}
        if version != VersionSource():
            first["dynamic"] = ["version"]
        document["project"] = _table(first | project)
        if first["dynamic"]:
            del document["project"]["version"]
    is_listed = "dependencies" in directives and "dependencies" not in document["project"]
    file = front_ends.make_dependencies_dynamic(document["project"], root, new_files)
    if file and not is_listed:
        added["dependencies"] = {"file": file}
    keys = front_ends.cache_keys(settings)
    keys += [{"file": file}] if file else []
    keys += [{"git": {"commit": True, "tags": True}}] if version.scm is not None else []
    wanted = {
        "setuptools": {"dynamic": added} if added else None,
        "setuptools_scm": version.scm,
        "uv": None if "cache-keys" in tools.get("uv", {}) else {"cache-keys": keys},
    }
    new = {}
    for name, table in wanted.items():
        if table is not None and name in tools:
            _merge(tools[name], table)
        elif table is not None:
            new[name] = table
    # Appended as text: added to an existing [tool], they would land in the middle of the file.
    appended = tomlkit.dumps({"tool": _table(new | {"opforge": settings})})
    return f"{tomlkit.dumps(document).rstrip()}\n\n{appended.strip()}\n"


def _merge(table: Any, values: dict[str, Any]) -> None:
    for key, value in values.items():
        if key == "dynamic" and key in table:
            _merge(table[key], value)
        elif isinstance(table, InlineTable):
            table[key] = value
        else:
            table[key] = _item(key, value)


def _fill_dynamic(table: Any, values: dict[str, Any], computed: set[str]) -> None:
    """Beside a [project] table, setup.py decides only what that table calls dynamic."""
    dynamic = list(table.get("dynamic", ()))
    if "entry-points" in computed:
        computed |= {"scripts", "gui-scripts"}
    for key in dynamic:
        if key not in computed and key in values:
            table[key] = _item(key, values[key])
    if left := [key for key in dynamic if key in computed]:
        table["dynamic"] = left
    elif "dynamic" in table:
        del table["dynamic"]


def _table(values: dict[str, Any]) -> Table:
    only_tables = all(isinstance(v, dict) and k not in _INLINE for k, v in values.items())
    table = tomlkit.table(is_super_table=only_tables and bool(values))
    for key, value in values.items():
        if key == "add-when" and all(map(_fits, value.items())):
            for flag, inputs in value.items():
                table.add(tomlkit.key([key, flag]), _inline(inputs))
        elif key == "flags":
            table[key] = tomlkit.table()
            table[key].update({name: _inline(flag) for name, flag in value.items()})
        else:
            table[key] = _item(key, value)
    return table


def _fits(addition: tuple[str, dict[str, Any]]) -> bool:
    flag, inputs = addition
    return len(f"add-when.{flag} = {_inline(inputs).as_string()}") <= _WIDTH


def _item(key: str, value: Any) -> Any:
    if isinstance(value, dict):
        return _inline(value) if key in _INLINE else _table(value)
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(_inline(item) if isinstance(item, dict) else item for item in value)
        return array.multiline(len(f"{key} = {array.as_string()}") > _WIDTH)
    return value


def _inline(values: dict[str, Any]) -> Any:
    table = tomlkit.inline_table()
    table.update(values)
    return table
