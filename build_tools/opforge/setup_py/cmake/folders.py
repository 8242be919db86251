"""The CMake build folders of one run. Each lasts for as long as a new one would be the same.

One that the project makes in a temporary place is kept in opforge's build folder between runs, and
comes back only when CMake is called. So the project always starts as in a fresh checkout.
"""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from opforge.base import files, process
from opforge.base.context import Context, Environ
from opforge.base.errors import ConfigError
from opforge.compile.cmake import configure
from opforge.cxx import includes
from opforge.inputs import state
from opforge.inputs.record import Record
from opforge.launcher.settings import LaunchSettings
from opforge.plan.model import BuildPlan
from opforge.setup_py.cmake import variables
from opforge.setup_py.cmake.trace import CUSTOM, BuildInputs, rows_of_installed

_CACHE, _RECORD, _DOWNLOADS = "CMakeCache.txt", "CMakeFiles/opforge-record", "_deps"


class CMakeFolders:
    def __init__(self, plan: BuildPlan, settings: LaunchSettings, context: Context) -> None:
        self._plan, self._settings, self._log = plan, settings, context.log
        self._records: dict[str, Record] = {}
        self._temporary: list[str] = []
        self._installed: list[state.Row] = []
        self._configured: dict[str, set[str]] = {}
        """What each temporary folder with custom commands held before its build."""

    def configure(self, request: dict[str, Any]) -> tuple[int, str] | None:
        """Carries out a call of CMake. None for a folder that the user has configured."""
        words, environ, folder = request["words"], request["environ"], request["build"]
        self._temporary = request["temporary"]
        if os.path.exists(f"{folder}/{_CACHE}") and not os.path.exists(f"{folder}/{_RECORD}"):
            self._require_our_torch(folder)
            return None
        words = [words[0], *variables.definitions(self._plan, request["source"]), *words[1:]]
        preloaded = (re.sub("^-C", "", word) for word in words if word.endswith((".txt", ".cmake")))
        key = state.fingerprint(
            words,
            (folder, request["source"], self._plan.build_dir),
            [includes.read(os.path.join(request["folder"], path)) for path in preloaded],
            [(name, environ[name]) for name in variables.read_by_cmake(environ)],
        )
        is_repeated = folder in self._records  # and so meant to add to the earlier call
        earlier = self._records.get(folder) or self._bring_back(request, key)
        if earlier and earlier.notes["may_be_skipped"] and not is_repeated:
            self._records[folder], outcome = earlier, (0, "")
        else:
            outcome = self._run(request | {"words": words}, key, earlier)
        self._installed += rows_of_installed(self._records[folder].notes["installed"])
        unknown = self._records[folder].notes["unknown"]
        if self._is_temporary(folder) and any(step.startswith(CUSTOM) for step in unknown):
            self._configured.setdefault(folder, set()).update(_files_in(folder))
        return outcome

    def compiles_in(self, folder: str) -> Iterator[dict[str, Any]]:
        """Those that its build may ask for."""
        listed = Path(folder, "compile_commands.json")
        for entry in json.loads(listed.read_bytes()) if listed.exists() else ():
            yield {"words": shlex.split(entry["command"]), "folder": entry["directory"]}

    def rows(self, environ: Environ) -> Iterator[state.Row]:
        """`environ` has the variables that the project's build was started with."""
        names = {"*", *variables.read_by_cmake(environ)} if self._records else set()
        for folder, record in self._records.items():
            for row in (*record.rows, *self._installed):
                if row.startswith(state.VARIABLE):
                    names.add(state.path_of(row))
                else:
                    yield row
            for path in includes.read(f"{folder}/install_manifest.txt").splitlines():
                yield state.describe(state.CONTENT, os.fsdecode(path.encode("latin-1")))
        yield from (state.describe(state.VARIABLE, name, environ) for name in names)

    def unknown(self, delivered: set[str], asked_for: Iterable[str]) -> Iterator[str]:
        """The steps whose inputs cannot be known. `asked_for` has the words of its builds."""
        for folder, record in self._records.items():
            yield from record.notes["unknown"]
            yield from sorted({*record.notes["targets"]} & {*asked_for})
            if _other_objects(folder, delivered):
                yield "a compiler that opforge does not launch"

    def put_away(self, delivered: set[str]) -> None:
        """Before the temporary folders are removed."""
        for folder, before in self._configured.items():
            for path in _files_in(folder) - before:  # so that those commands run again
                os.unlink(path)
        for folder in self._records:
            for path in _other_objects(folder, delivered):
                os.unlink(path)  # only times would tell whether it is stale
            if self._is_temporary(folder) and os.path.isdir(folder):
                files.remove(self._kept(folder))
                self._kept(folder).parent.mkdir(exist_ok=True)
                shutil.move(folder, self._kept(folder))

    def _bring_back(self, request: dict[str, Any], key: str) -> Record | None:
        """Returns its record, if that holds. If not, CMake starts afresh but for its downloads."""
        folder, environ = request["build"], request["environ"]
        kept = self._kept(folder)
        record = Record.load(Path(kept if kept.exists() else folder, _RECORD))
        checker = state.Checker(self._settings.environ_for_records(environ))
        holds = record and record.key == key and not checker.changes(record.rows)
        if kept.exists():
            _move_into(Path(folder), kept.glob("*" if holds else _DOWNLOADS))
            _move_into(Path(folder, "CMakeFiles"), kept.glob("CMakeFiles/fc-*"))
            files.remove(kept)
        if not holds:
            # A copied folder would clean its original, and an output elsewhere may be the user's.
            own = f"CMAKE_CACHEFILE_DIR:INTERNAL={folder}\n" in includes.read(f"{folder}/{_CACHE}")
            if own and record and record.notes.get("may_be_cleaned"):
                clean = [request["words"][0], "--build", folder, "--target", "clean"]
                process.attempt(clean, env=environ)
            for path in (Path(folder, _CACHE), *Path(folder).glob(f"{_DOWNLOADS}/*-build")):
                files.remove(path)
            for path in Path(folder).glob("CMakeFiles/*"):
                if not path.name.startswith("fc-"):  # FetchContent's notes of its downloads
                    files.remove(path)
        return record if holds else None

    def _run(self, request: dict[str, Any], key: str, earlier: Record | None) -> tuple[int, str]:
        folder, environ = request["build"], request["environ"]
        file, trace = Path(folder, _RECORD), self._plan.build_dir / "trace.json"
        record = self._records[folder] = Record("", [], installed=[], unknown=["cmake"], targets=[])
        record.save(file)
        started = file.stat().st_ctime_ns
        self._log.progress("run CMake")
        configure.ask_for_inputs(Path(folder))
        tracing = ["--trace-expand", "--trace-format=json-v1", f"--trace-redirect={trace}"]
        command, output = [*request["words"], *tracing], list[str]()
        status = process.stream(command, output.append, cwd=Path(request["folder"]), env=environ)
        if status == 0:
            is_apart = not f"{request['source']}/".startswith(f"{folder}/")
            made = folder if is_apart else f"{folder}/CMakeFiles"
            seen = BuildInputs(trace, self._plan, made, environ)
            # CMake's own list has the templates, also those that its modules fill in.
            listed = (p for p in configure.inputs(Path(folder)) if not p.startswith(f"{made}/"))
            seen.rows += [state.describe(state.CONTENT, path) for path in {*listed}]
            edited = {*state.changed_since(started, state.files_in(seen.rows))} - seen.written
            rows = [*seen.rows, *map(state.outdated, edited)]
            rows += [
                *self._settings.declared_rows(is_link=False),
                *(earlier.rows if earlier else ()),
            ]
            unknown = [
                *dict.fromkeys([*seen.unknown, *(earlier.notes["unknown"] if earlier else ())])
            ]
            record = self._records[folder] = Record(
                key,
                {row for row in rows if not self._is_temporary(state.path_of(row))},
                installed=seen.installed,
                unknown=unknown,
                targets=seen.targets,
                may_be_cleaned=is_apart and not seen.writes_outside,
                may_be_skipped=all(step.startswith(CUSTOM) for step in unknown)
                and not self._has_written_elsewhere(folder, started),
            )
            record.save(file)
        files.remove(trace)
        return status, "".join(f"{line}\n" for line in output if str(trace) not in line)

    def _has_written_elsewhere(self, folder: str, moment: int) -> bool:
        """In a temporary folder, where the next run would not find it."""
        paths = (str(p) for top in self._temporary for p in Path(top).rglob("*") if p.is_file())
        return bool(
            state.changed_since(moment, (p for p in paths if not p.startswith(f"{folder}/")))
        )

    def _require_our_torch(self, folder: str) -> None:
        found = re.search(r"(?m)^Torch_DIR:\w+=(/.*)", includes.read(f"{folder}/{_CACHE}"))
        ours = os.path.realpath(self._plan.target.torch.prefix)
        if found and not os.path.realpath(found[1]).startswith(f"{ours}/"):
            raise ConfigError(
                f"the project builds in {folder}, which is configured for the torch in {found[1]}",
                fix="remove that folder",
            )

    def _is_temporary(self, path: str) -> bool:
        return any(f"{path}/".startswith(f"{top}/") for top in self._temporary)

    def _kept(self, folder: str) -> Path:
        return self._plan.build_dir / "cmake" / f"{self._plan.purpose}-{state.fingerprint(folder)}"


def _files_in(folder: str) -> set[str]:
    """Less CMake's own."""
    below = (item for item in os.walk(folder) if "/CMakeFiles/" not in f"{item[0]}/")
    return {f"{parent}/{name}" for parent, _, names in below for name in names}


def _other_objects(folder: str, delivered: set[str]) -> set[str]:
    """A build folder inside this one may be the user's, so it does not count."""
    found: set[str] = set()
    for parent, folders, names in os.walk(folder):
        if parent != folder and _CACHE in names:
            folders.clear()
        elif re.search(r"/CMakeFiles/[^/]+\.dir(/|$)", parent):
            found.update(f"{parent}/{name}" for name in names if name.endswith(".o"))
    return found - delivered


def _move_into(folder: Path, paths: Iterable[Path]) -> None:
    """What the project has just written there stays."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in [*paths]:
        if not os.path.lexists(folder / path.name):
            shutil.move(path, folder / path.name)
        elif path.is_dir():
            _move_into(folder / path.name, path.iterdir())
