"""The committed snapshot of the schemas, which keeps changes to ops.yaml backward compatible."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timezone
from pathlib import Path

from opforge.base import documents, ownership
from opforge.base.errors import BuildError, ConfigError
from opforge.base.log import Logger, counted
from opforge.base.tables import read_table
from opforge.codegen.operators.schema import Schema, parse
from opforge.codegen.operators.spec import Spec, load

VERSION = 1


@dataclass(frozen=True)
class _SnapshotTable:
    version: int
    namespace: str
    schemas: tuple[str, ...]


@dataclass(frozen=True)
class _Snapshot:
    namespace: str
    schemas: dict[str, Schema]  # by full name


def path_for(ops_yaml: Path) -> Path:
    return ops_yaml.with_suffix(".snapshot.json")


def check(ops_yaml: Path, log: Logger, today: date | None = None) -> None:
    """Fail on an incompatible change that no unexpired entry of `allowed-breaks` covers."""
    spec, path = load(ops_yaml), path_for(ops_yaml)
    if not os.path.lexists(path):
        log.field("schemas", "no snapshot guards them yet; `opforge snapshot` writes one")
        return
    recorded = _read(path)
    broken = _require_covered(recorded, spec, ops_yaml, today)
    _warn_of_unused_entries(spec, broken, ops_yaml, log)
    if recorded == _of(spec):
        log.field("schemas", f"match {path.name}")
    else:
        log.warn(f"{path.name} is behind {ops_yaml.name}; `opforge snapshot` updates it")


def update(ops_yaml: Path, log: Logger, today: date | None = None) -> None:
    """Record the current schemas, unless `check` would fail."""
    spec, path = load(ops_yaml), path_for(ops_yaml)
    stored = ownership.read_for_edit(path)
    if os.path.lexists(path):
        _require_covered(_read(path), spec, ops_yaml, today)
    schemas = sorted(str(operator.schema) for operator in spec.operators)
    content = {"version": VERSION, "namespace": spec.namespace, "schemas": schemas}
    changed = ownership.edit(path, stored, json.dumps(content, indent=2) + "\n")
    how_many = counted(len(schemas), "schema")
    log.say(f"wrote {how_many} to {path}; commit it" if changed else f"{path} is up to date")
    _warn_of_unused_entries(spec, set(), ops_yaml, log)


def incompatibilities(old: Schema, new: Schema) -> Iterator[str]:
    """Each reason why a call that `old` accepts may fail or mean something else under `new`."""
    current = {argument.name: (index, argument) for index, argument in enumerate(new.arguments)}
    for position, before in enumerate(old.arguments):
        if before.name not in current:
            yield f"the argument '{before.name}' was removed or renamed"
            continue
        index, after = current.pop(before.name)
        if after.type != before.type:
            yield f"the argument '{before.name}' changed from {before.type} to {after.type}"
        if not before.keyword_only and after.keyword_only:
            yield f"the argument '{before.name}' became keyword-only"
        elif not before.keyword_only and index != position:
            yield f"the argument '{before.name}' moved"
        if before.default not in (None, after.default):
            yield f"the argument '{before.name}' no longer defaults to {before.default}"
    for name, (_, added) in current.items():
        if added.default is None:
            yield f"the argument '{name}' was added without a default"
    if [result.type for result in old.results] != [result.type for result in new.results]:
        yield "the results changed"


def _require_covered(
    recorded: _Snapshot, spec: Spec, ops_yaml: Path, today: date | None
) -> set[str]:
    """Raises for a break that `allowed-breaks` does not cover. Returns those that it covers."""
    today = today or datetime.now(timezone.utc).date()
    breaks = _breaks(recorded, _of(spec))
    details, entries = [], []
    for name, reasons in breaks.items():
        dates = [entry.until for entry in spec.allowed_breaks if entry.operator == name]
        if dates and max(dates) >= today:
            continue
        expired = f" (allowed only until {max(dates)})" if dates else ""
        details += [f"{name}: {reason}{expired}" for reason in reasons]
        details.append(f"  was: {recorded.schemas[name]}")
        entries.append(f"    - {{operator: {name}, until: {today}, reason: THE REASON}}")
    if details:
        raise BuildError(
            f"{ops_yaml} breaks callers of the schemas in {path_for(ops_yaml).name}",
            *details,
            fix=f"undo the change, or add this to {ops_yaml.name} and run `opforge snapshot`:\n"
            + "\n".join(["  allowed-breaks:", *entries]),
        )
    return set(breaks)


def _breaks(old: _Snapshot, new: _Snapshot) -> dict[str, list[str]]:
    breaks = {}
    for name, schema in old.schemas.items():
        if new.namespace != old.namespace:
            breaks[name] = [f"the namespace changed from {old.namespace} to {new.namespace}"]
        elif name not in new.schemas:
            breaks[name] = ["the operator was removed"]
        elif reasons := list(incompatibilities(schema, new.schemas[name])):
            breaks[name] = reasons
    return breaks


def _warn_of_unused_entries(spec: Spec, broken: set[str], ops_yaml: Path, log: Logger) -> None:
    for entry in spec.allowed_breaks:
        if entry.operator not in broken:
            log.warn(
                f"{ops_yaml.name}: allowed-breaks lists '{entry.operator}', "
                "which does not break the snapshot; remove the entry"
            )


def _of(spec: Spec) -> _Snapshot:
    return _Snapshot(spec.namespace, {op.schema.full_name: op.schema for op in spec.operators})


def _read(path: Path) -> _Snapshot:
    restore = "restore it from version control"
    try:
        document = documents.read_json(path)
    except ConfigError as problem:
        raise ConfigError(problem.message, *problem.details, fix=restore) from None
    version = document.get("version") if isinstance(document, dict) else None
    if isinstance(version, int) and version != VERSION:
        raise ConfigError(
            f"{path} has format version {version}, and this opforge reads version {VERSION}",
            fix="upgrade opforge" if version > VERSION else restore,
        )
    try:
        table = read_table(_SnapshotTable, document, path.name, "the file")
        schemas = [parse(text) for text in table.schemas]
    except ConfigError as problem:
        raise ConfigError(f"{path} is damaged", problem.message, fix=restore) from None
    return _Snapshot(table.namespace, {schema.full_name: schema for schema in schemas})
