"""Packs a project's sources, reproducibly."""

import gzip
import io
import os
import re
import tarfile
from pathlib import Path
from typing import Any

import tomlkit

import opforge
from opforge.base import documents, files
from opforge.base.context import Context, Environ
from opforge.base.errors import ConfigError
from opforge.base.git import Git
from opforge.package import contents, git_version, packing, release_note, submodules, wheel_writer
from opforge.package.contents import Contents
from opforge.package.dist_info import Identity
from opforge.package.packing import Metadata
from opforge.package.placement import Placement
from opforge.plan.model import HELPER_FOLDER
from opforge.project import requirements
from opforge.project.globs import matching, walk
from opforge.project.inputs import declared_inputs, files_in_flags
from opforge.project.metadata import named_files
from opforge.project.model import Project, underscored
from opforge.toolchain.platforms import LIBRARY_SUFFIXES

_OUTPUT_FOLDERS = ("build", "dist", "wheels")
_TOOL_FOLDER = ".opforge-backend"  # hidden, so that no pattern of the project's matches its files


def build(
    project: Project,
    out: Path,
    identity: Identity,
    context: Context,
    *skip: Path,
    more: Contents | None = None,
    wheels_at: release_note.WheelSource | None = None,
) -> Path:
    """Writes the sdist into `out`. `skip` names folders of outputs inside the project."""
    submodules.require_needed(project, context)
    identity = packing.with_git_version(project, identity, context.environ)
    metadata = _pkg_info(project, identity, context.environ)
    name, version = (re.findall(rf"(?m)^{key}: (.*)$", metadata)[0] for key in ("Name", "Version"))
    stem = f"{underscored(name)}-{version}"
    written = documents.read_text(project.file)
    document: dict[str, Any] = tomlkit.parse(written)
    members = (
        _sources(project, [out, *skip], context)
        | _tool_copy(document)
        | {"PKG-INFO": metadata.encode()}
        | (more or {})
    )
    if identity.version:
        for file, content in git_version.version_files(
            project, identity.version, context.environ
        ).items():
            if file.is_relative_to(project.root):
                members[str(file.relative_to(project.root))] = content
    if identity != Identity():
        _rename(document["project"], name, version)
    if identity != Identity() or tomlkit.dumps(document) != written:
        members["pyproject.toml"] = tomlkit.dumps(document).encode()
    if wheels_at:
        members |= release_note.as_member(stem, wheels_at, members)
    for text in filter(requirements.is_local, requirements.declared(document)):
        context.log.warn(f"the sdist needs {text}, so it builds only on this machine")
    archive = out / f"{stem}.tar.gz"
    with (
        files.replacing(archive) as partial,
        open(partial, "wb") as raw,
        gzip.GzipFile("", "wb", fileobj=raw, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT) as tar,
    ):
        for member, source in sorted(members.items()):
            data = files.content(source)
            entry = tarfile.TarInfo(f"{stem}/{member}")
            entry.size, entry.mtime = len(data), wheel_writer.timestamp(context.environ)
            entry.mode = wheel_writer.archive_mode(source)
            tar.addfile(entry, io.BytesIO(data))
    return archive


def _pkg_info(project: Project, identity: Identity, environ: Environ) -> str:
    """The wheel's torch and protobuf requirements are known only once it is built."""
    protos = project.settings.protos
    extras: dict[str | None, list[str]] = {protos.extra: []} if protos and protos.extra else {}
    text = packing.core_metadata(project, Metadata(identity, extras), environ)
    head, _, body = text.partition("\n\n")
    return f"{head.rstrip()}\nDynamic: Requires-Dist\n\n{body}"


def _rename(table: Any, name: str, version: str) -> None:
    """Change [project], such that a wheel built from the sdist agrees with PKG-INFO."""
    table.update(name=name, version=version)
    if "version" in table.get("dynamic", ()):
        table["dynamic"].remove("version")


def _sources(project: Project, skip: list[Path], context: Context) -> Contents:
    """What git does not ignore, and whatever the settings name even if it does."""
    root, settings = project.root, project.settings
    placed = Placement(project).paths_not_to_pack(contents.last_read(project), context.environ)
    outputs = [*(folder.resolve() for folder in skip), *(root / name for name in _OUTPUT_FOLDERS)]
    names = {name for name in walk(root, outputs) if ".egg-info/" not in name}
    visible = Git(root, context.environ).list_files("--cached", "--others", "--exclude-standard")
    if visible and "pyproject.toml" in visible:
        submodules = tuple(f"{name.rstrip('/')}/" for name in visible if (root / name).is_dir())
        names = (names & set(visible)) | {name for name in names if name.startswith(submodules)}
    elif visible is None and (root / ".git").exists():
        context.log.warn(
            f"git cannot list the files of {root}, so the sdist holds ignored ones too"
        )
    names = {name for name in names if _is_source(project, root / name)}
    named = [settings.ops, settings.smoke, settings.cmake]
    named += named_files(project.file, project.document)
    for pattern in project.document["project"].get("license-files", ()):
        named += [name for name in matching(root, pattern) if (root / name).is_file()]
    named += project.source_files
    named += [str(file) for file in contents.written(project, placed).values()]
    named += files_in_flags(project)
    inputs = (os.path.relpath(path, root) for path in declared_inputs(project))
    named += [path for path in inputs if not path.startswith(("../", "build/"))]
    folders = [*settings.headers, *([settings.protos.root] if settings.protos else [])]
    folders += project.include_dirs
    for folder in folders:
        if not os.path.isabs(folder) and os.path.normpath(folder) != ".":
            named += [f"{folder}/{name}" for name in walk(root / folder, outputs)]
    names |= {_inside(project, path) for path in named if path}
    return {name: root / name for name in names if root / name not in placed}


def _is_source(project: Project, path: Path) -> bool:
    """Whether no build made it. A library outside the packages may be one that is linked."""
    if path.suffix in LIBRARY_SUFFIXES:
        in_package = any(path.is_relative_to(folder) for folder in project.packages.values())
        if in_package or path.parent in project.import_roots:
            return False
    # A link into the build folder, as to compile_commands.json, dangles or names this machine.
    is_built = path.is_symlink() and path.resolve().is_relative_to(project.root / "build")
    is_built |= path.suffix in (".o", ".pyc") or path.name.startswith("_opforge")
    is_built |= path.is_relative_to(project.in_place(f"{project.package}/{HELPER_FOLDER}"))
    return path.is_file() and not is_built


def _inside(project: Project, path: str) -> str:
    name = os.path.relpath(project.root / path, project.root)
    if name.startswith("../"):
        raise ConfigError(
            f"an sdist cannot hold {path}, which lies outside the project",
            fix=f"move it below {project.root}, or link to it from there",
        )
    return name


def _tool_copy(document: dict[str, Any]) -> Contents:
    """A copy of opforge, if no other machine can fetch it. `document` is pointed at the copy."""
    build_system = document.get("build-system", {})
    requires = requirements.portable(document)
    if "opforge" in map(requirements.name_of, requires):
        return {}
    if requires != requirements.declared(document):
        build_system["requires"] = requires
        build_system.setdefault("backend-path", [_TOOL_FOLDER])
    if not build_system.get("backend-path"):
        return {}
    tool = Path(opforge.__file__).parent
    folder = os.path.normpath(f"{build_system['backend-path'][0]}/opforge")
    return {f"{folder}/{name}": tool / name for name in walk(tool)}
