"""`opforge migrate`: writes the pyproject.toml that builds what a setup.py does."""

import difflib
import os
import tempfile
import time
import tomllib
from pathlib import Path
from typing import Any

from opforge import project as config
from opforge.adopt import layout, libraries, metadata, origin, pyproject
from opforge.adopt.layout import Layout
from opforge.adopt.observe import Observation, observe
from opforge.base import documents, files, log
from opforge.base.errors import BuildError, ConfigError
from opforge.base.probe_cache import ProbeCache
from opforge.project.metadata import check_types
from opforge.toolchain import environments
from opforge.toolchain.target import Target

# Either opforge reads these too, or they describe the machine and not the build.
_HANDLED_VARIABLES = {
    *("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "MAX_JOBS", "TORCH_CUDA_ARCH_LIST"),
    *("CUDA_HOME", "CUDA_PATH", "HOME", "PATH"),
}


def migrate(root: Path, python: str | None, *, dry_run: bool) -> None:
    started = time.monotonic()
    root = root.resolve()
    file = root / "pyproject.toml"
    before = _read_existing(root, file)
    target = environments.find_target(None, python, ProbeCache())
    if target is None:
        raise ConfigError(
            "setup.py needs torch, but no active environment has it",
            fix="name the one that you build in with --python",
        )
    log.say(
        f"Running the project's own code: setup.py, on a copy, under {target.python.executable}"
    )
    seen = observe(root, target)
    notes = [*seen.notes, *(note for run in seen.runs for note in run.notes)]
    built = libraries.convert(root, seen, target, notes)
    if not built["libraries"]:
        raise BuildError(
            "setup.py has no C++ or CUDA extension that opforge can build",
            *dict.fromkeys(notes + _variable_notes(seen)),
            fix="if a variable turns the extensions on, set it and run this again",
        )
    found = layout.find(root, seen, built["libraries"], notes)
    project, attribute = _describe(root, tomllib.loads(before), seen, target, notes)
    settings: dict[str, Any] = {key: built.pop(key) for key in ("abi", "min-torch") if key in built}
    settings["packages"] = found.packages
    optional = {"include": found.include, "exclude": found.exclude, **built}
    settings |= {key: value for key, value in optional.items() if value}
    after = pyproject.updated(before, project, attribute, settings)
    _refuse_taken_names(root, found)
    _refuse_invalid(file, after)
    if dry_run:
        _show_changes(before, after, found)
    else:
        _write(file, after, found)
    _show_notes(notes + _variable_notes(seen))
    origin.warn_if_local()
    count = len(built["libraries"])
    what = f"{file} ({count} {'library' if count == 1 else 'libraries'})"
    log.done(f"Would write {what}" if dry_run else f"Wrote {what}", started)
    if not dry_run:
        config.load(root)  # whatever is still wrong shows now, and not in the first build
        log.say("setup.py no longer takes part. Next: opforge rebuild")


def _describe(
    root: Path, existing: dict[str, Any], seen: Observation, target: Target, notes: list[str]
) -> tuple[dict[str, Any], str | None]:
    """`[project]`, and the attribute that holds the version."""
    run, stated = seen.runs[0], existing.get("project", {})
    required = existing.get("build-system", {}).get("requires", [])
    metadata.require_version_tools(run, required, target.python.executable)
    project = metadata.project_table(root, run.metadata, stated, notes)
    if seen.cpu and seen.cuda:
        notes += metadata.cuda_differences(seen.cpu, seen.cuda)
    version = project["version"]
    if not run.metadata["version"]:
        return project, None
    dynamic = existing.get("tool", {}).get("setuptools", {}).get("dynamic", {})
    attribute = None if dynamic else metadata.version_attribute(root, run.files, version)
    is_kept = "version" in stated or "version" in dynamic
    if not attribute and not is_kept and metadata.is_computed(root, version):
        notes.append(f"the code that computes the version: it is now fixed at {version}")
    return project, attribute


def _refuse_invalid(file: Path, text: str) -> None:
    """Before anything is written, since a project with [tool.opforge] cannot migrate again."""
    with tempfile.TemporaryDirectory(prefix="opforge-") as folder:
        draft = Path(folder).resolve() / file.name
        files.write_if_changed(draft, text)
        try:
            config.load(draft.parent, check_files=False)
        except ConfigError as error:
            raise ConfigError(
                "what setup.py describes is no valid project, so nothing was changed",
                error.message.replace(str(draft), f"the new {file.name}"),
                *error.details,
                fix=f"correct setup.py and migrate again: {error.fix}",
            ) from None


def _read_existing(root: Path, file: Path) -> str:
    if not (root / "setup.py").is_file():
        raise ConfigError(
            f"there is no setup.py in {root}",
            fix="name the project's folder, or start a new one with `opforge init DIR`",
        )
    if not file.exists():
        return ""
    document = documents.read_toml(file)
    check_types(file, document)
    tools = document.get("tool")
    if isinstance(tools, dict) and "opforge" in tools:
        raise ConfigError(
            f"{file} already has [tool.opforge]", fix="to migrate again, remove its tables first"
        )
    return documents.read_text(file)


def _variable_notes(seen: Observation) -> list[str]:
    names = sorted({name for run in seen.runs for name in run.variables} - _HANDLED_VARIABLES)
    states = [f"{name} ({'set' if name in os.environ else 'unset'})" for name in names]
    return [f"the effect of changing {', '.join(states)}"] if names else []


def _refuse_taken_names(root: Path, found: Layout) -> None:
    for name, folder in found.links.items():
        if os.path.lexists(root / name) and (root / name).resolve() != (root / folder).resolve():
            raise ConfigError(
                f"package_dir installs {folder} as {name}, but {root / name} is something else",
                fix=f"give the folder its package's name: move it to src/{name}",
            )


def _show_changes(before: str, after: str, found: Layout) -> None:
    old, new = before.splitlines(), after.splitlines()
    for line in difflib.unified_diff(old, new, "pyproject.toml", "pyproject.toml", lineterm=""):
        is_change = line.startswith(("+", "-"))
        log.say(log.paint(line, "green" if line[0] == "+" else "red") if is_change else line)
    for name in found.new_files:
        log.say(f"would write {name}")
    for name, folder in found.links.items():
        log.say(f"would link {name} to {folder}")


def _write(file: Path, text: str, found: Layout) -> None:
    root = file.parent
    for name, content in found.new_files.items():
        files.write_if_changed(root / name, content)
        log.say(f"wrote {name}")
    for name, folder in found.links.items():
        if not os.path.lexists(root / name):
            (root / name).symlink_to(folder)
            log.say(f"linked {name} to {folder}, because a package must lie under its own name")
    files.write_if_changed(file.resolve(), text)


def _show_notes(notes: list[str]) -> None:
    if notes:
        log.say(log.paint("Not carried over:", "yellow"))
    for note in dict.fromkeys(notes):
        log.say(f"  - {note}")
