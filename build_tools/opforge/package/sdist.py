"""Packs a project's sources, reproducibly."""

import gzip
import io
import os
import re
import tarfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomlkit

import opforge
from opforge.base import documents, files
from opforge.base.context import Context, Environ
from opforge.package import git_version, packing, sdist_files, submodules, wheel_writer
from opforge.package.contents import Contents
from opforge.package.dist_info import Identity
from opforge.package.packing import Metadata
from opforge.project import requirements
from opforge.project.globs import walk
from opforge.project.model import SETUP_PY, Project, underscored

_TOOL_FOLDER = ".opforge-backend"  # hidden, so that no pattern of the project's matches its files


def build(
    project: Project,
    out: Path,
    identity: Identity,
    context: Context,
    *skip: Path,
    shipped: Collection[str] = (),
) -> Path:
    """Writes the sdist into `out`. `skip` names folders of outputs inside the project.

    `shipped` has the files that a setup.py takes from the project for its wheel.
    """
    submodules.require_needed(project, context)
    identity = packing.with_git_version(project, identity, context.environ)
    metadata = _pkg_info(project, identity, context.environ)
    name, version = (re.findall(rf"(?m)^{key}: (.*)$", metadata)[0] for key in ("Name", "Version"))
    stem = f"{underscored(name)}-{version}"
    written = documents.read_text(project.file) if project.file.exists() else ""
    document: dict[str, Any] = tomlkit.parse(written)
    backend = project.document.get("build-system", {}).get("build-backend")
    if backend != document.get("build-system", {}).get("build-backend"):
        document["build-system"] = project.document["build-system"]  # a release has chosen ours
    sources = sdist_files.chosen(project, [out, *skip], shipped, context)
    members: Contents = {source: project.root / source for source in sources}
    members |= _tool_copy(document) | {"PKG-INFO": metadata.encode()}
    if (
        shipped and project.builder == SETUP_PY
    ):  # setuptools takes this list for the files that git would have named
        listing = f"{re.sub('[^A-Za-z0-9.]+', '_', project.name)}.egg-info/SOURCES.txt"
        members[listing] = "\n".join(shipped).encode()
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
    for text in filter(requirements.is_local, requirements.declared(document)):
        context.log.warn(f"the sdist needs {text}, so it builds only on this machine")
    archive = out / f"{stem}.tar.gz"
    with new_archive(archive) as tar:
        for member, source in sorted(members.items()):
            data = files.content(source)
            entry = tarfile.TarInfo(f"{stem}/{member}")
            entry.size, entry.mtime = len(data), wheel_writer.timestamp(context.environ)
            entry.mode = wheel_writer.archive_mode(source)
            tar.addfile(entry, io.BytesIO(data))
    return archive


@contextmanager
def new_archive(path: Path) -> Iterator[tarfile.TarFile]:
    with (
        files.replacing(path) as partial,
        open(partial, "wb") as raw,
        gzip.GzipFile("", "wb", fileobj=raw, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT) as tar,
    ):
        yield tar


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
