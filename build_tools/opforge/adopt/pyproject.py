"""Edits a pyproject.toml, keeping the tables and comments that it has."""

from typing import Any

import tomlkit
from tomlkit.items import Table

from opforge.adopt import origin

_WIDTH = 100
_INLINE = ("readme", "version")


def updated(
    text: str, project: dict[str, Any], version_attribute: str | None, settings: dict[str, Any]
) -> str:
    document = tomlkit.parse(f"{text.rstrip()}\n\n".lstrip("\n"))
    build_system = document.setdefault("build-system", tomlkit.table())
    build_system["requires"] = [origin.requirement()]
    build_system["build-backend"] = "opforge.backend"
    build_system.pop("backend-path", None)
    computed = document.unwrap().get("tool", {}).get("setuptools", {}).get("dynamic", {})
    if computed or "version" not in document.get("project", {}).get("dynamic", ["version"]):
        version_attribute = None
    if version_attribute:
        computed = {"version": {"attr": version_attribute}}
    if "project" in document:
        _fill_dynamic(document["project"], project, set(computed))
    else:
        if version_attribute:
            project = {("dynamic" if k == "version" else k): v for k, v in project.items()}
            project["dynamic"] = ["version"]
        document["project"] = _table(project)
    # Appended as text: added to an existing [tool], they would land in the middle of the file.
    tools = {"setuptools": {"dynamic": computed}} if version_attribute else {}
    appended = tomlkit.dumps({"tool": _table(tools | {"opforge": settings})})
    return f"{tomlkit.dumps(document).rstrip()}\n\n{appended.strip()}\n"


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
    table = tomlkit.table(is_super_table=only_tables)
    for key, value in values.items():
        if key == "add-when" and all(map(_fits, value.items())):
            for flag, inputs in value.items():
                table.add(tomlkit.key([key, flag]), _inline(inputs))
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
