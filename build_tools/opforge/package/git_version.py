"""The version that setuptools-scm derives from git's tags, and the files that it writes it to."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from opforge.base import files, process
from opforge.base.context import Environ
from opforge.base.errors import ConfigError
from opforge.base.git import Git
from opforge.inputs.probe_cache import Findings, ProbeCache
from opforge.project import metadata
from opforge.project.globs import HEADER_SUFFIXES
from opforge.project.model import Project

_VARIABLE_PREFIXES = ("SETUPTOOLS_SCM_", "VCS_VERSIONING_")
_TEMPLATES = {"version_file": "version_file_template", "write_to": "write_to_template"}


def current(project: Project, environ: Environ) -> str | None:
    """Asks git for the version, and updates the version files. None if it has another source."""
    if metadata.scm_settings(project.document) is None:
        return None
    paths = version_paths(project).values()
    can_write = all(map(files.is_writable, paths))
    for path in paths if can_write else ():
        path.parent.mkdir(parents=True, exist_ok=True)  # git keeps no folder of ignored files
    return _run_scm(project, project.root, environ, write=can_write)


def as_of_last_commit(project: Project, environ: Environ) -> str | None:
    """`current`, remembered until git's state changes, so that a no-op starts no program."""
    if (settings := metadata.scm_settings(project.document)) is None:
        return None

    def ask() -> Findings:
        return Findings({"version": current(project, environ)}, _deciding_files(project, environ))

    variables = sorted(item for item in environ.items() if item[0].startswith(_VARIABLE_PREFIXES))
    key = ("setuptools-scm", project.root, project.name, settings, variables)
    return str(ProbeCache(project.build_root).get(key, ask)["version"])


def version_files(project: Project, version: str, environ: Environ) -> dict[Path, bytes]:
    """What they must hold in a distribution of this version, whatever the source tree has."""
    settings, found = metadata.scm_settings(project.document) or {}, {}
    for key, path in version_paths(project).items():
        stored = path.read_bytes() if path.is_file() else b""
        is_current = files.is_writable(path) and version.encode() in _words(stored)
        table = {key: path.name} | {k: v for k, v in settings.items() if k == _TEMPLATES[key]}
        found[path] = stored if is_current else _rendered(project, table, path, version, environ)
    return found


def write_files(project: Project, version: str, environ: Environ) -> None:
    """Writes this version into the version files, which a source may include."""
    for path, content in version_files(project, version, environ).items():
        if files.is_writable(path):
            files.write_if_changed(path, content)
        elif (
            path.name.endswith(HEADER_SUFFIXES) and path.is_file() and path.read_bytes() != content
        ):
            raise ConfigError(
                f"{path} is read-only, and does not hold the version {version}",
                fix="build from a copy of the project that you can write to",
            )


def _words(text: bytes) -> list[bytes]:
    return text.replace(b"'", b" ").replace(b'"', b" ").split()


def _rendered(
    project: Project, table: dict[str, Any], path: Path, version: str, environ: Environ
) -> bytes:
    import tomlkit

    others = {n: value for n, value in environ.items() if not n.startswith(_VARIABLE_PREFIXES)}
    with files.scratch_folder() as scratch:
        document = {"project": {"name": project.name}, "tool": {"setuptools_scm": table}}
        files.write_if_changed(scratch / "pyproject.toml", tomlkit.dumps(document))
        pretended = others | {"SETUPTOOLS_SCM_PRETEND_VERSION": version}
        _run_scm(project, scratch, pretended, write=True)
        return (scratch / path.name).read_bytes()


def _run_scm(project: Project, folder: Path, environ: Environ, *, write: bool) -> str:
    from packaging.version import InvalidVersion, Version

    command = [*process.python_module("setuptools_scm"), "--config", f"{folder}/pyproject.toml"]
    command += ["--force-write-version-files"] if write else []
    result = process.attempt(command, cwd=folder, env=environ)
    said = [line for line in result.stderr.splitlines() if line and not line.startswith(" ")]
    if result.returncode == 0:
        try:
            return str(Version(result.stdout.strip().rpartition("\n")[2]))
        except InvalidVersion as problem:
            said = [str(problem)]
    if "No module named setuptools_scm" in result.stderr:
        raise ConfigError(
            f"{project.name} takes its version from setuptools-scm, which is not installed",
            fix=f"install it for {sys.executable}: pip install setuptools-scm",
        )
    if tag := re.search(r"tag ('.*') no version found", result.stderr):
        raise ConfigError(
            f"setuptools-scm finds no version in the tag {tag[1]}, the nearest to this commit",
            fix="tag the commit like v1.2; or, in [tool.setuptools_scm], let `tag_regex` read "
            "that tag or `git_describe_command` pass over it",
        )
    if "no version found" in result.stderr:
        raise ConfigError(
            f"setuptools-scm finds no version for {project.name} in {_scm_root(project)}",
            fix="build from a git checkout, with `root` in [tool.setuptools_scm] naming its top "
            "folder; or set `fallback_version` there, or SETUPTOOLS_SCM_PRETEND_VERSION",
        )
    raise ConfigError(
        f"setuptools-scm cannot tell the version of {project.name}",
        *said[-1:],
        fix=f"correct [tool.setuptools_scm] in {project.file}, the tag or the pretended version",
    )


def _scm_root(project: Project) -> Path:
    settings = metadata.scm_settings(project.document) or {}
    return Path(os.path.normpath(project.root / settings.get("root", ".")))


def version_paths(project: Project) -> dict[str, Path]:
    settings = metadata.scm_settings(project.document) or {}
    bases = {"version_file": project.root, "write_to": _scm_root(project)}
    named = {key: base / settings[key] for key, base in bases.items() if settings.get(key)}
    return {key: Path(os.path.normpath(path)) for key, path in named.items()}


def _deciding_files(project: Project, environ: Environ) -> list[str] | None:
    root = _scm_root(project)
    above = (root, *root.parents)
    if any((folder / name).exists() for folder in above for name in (".hg", ".jj")):
        return None
    paths = [*version_paths(project).values()]
    paths += [f / name for f in (root, project.root) for name in ("PKG-INFO", ".git_archival.txt")]
    state = Git(root, environ).state_files() if root.is_dir() else None
    return [str(path) for path in (*paths, *(state or (folder / ".git" for folder in above)))]
