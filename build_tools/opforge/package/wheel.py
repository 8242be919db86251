"""Packs what a plan built into a wheel."""

import re
import sys
from pathlib import Path

from opforge.base import files, process
from opforge.base.context import Context, Environ
from opforge.base.errors import ConfigError
from opforge.compile.result import BuildResult
from opforge.package import contents, editable, git_version, packing, torch_check, wheel_writer
from opforge.package.dist_info import Identity
from opforge.package.packing import Metadata
from opforge.plan.model import BuildPlan
from opforge.project.model import Project


def members_of(
    plan: BuildPlan, built: BuildResult, placed: set[Path], identity: Identity, context: Context
) -> contents.Contents:
    written = contents.written(plan.project, placed)
    generated = contents.generated(plan, built, placed, identity.name)
    for member in sorted(written.keys() & generated.keys()):
        _refuse_replacing(plan.project.in_place(member), generated[member])
    members = torch_check.added_to(written, plan) | generated
    if identity.version:
        members |= _version_files(plan.project, identity.version, context.environ)
    for member in contents.stray_libraries(plan.project, placed, members):
        context.log.warn(
            f"{member} was not built here and is left out; list it under include or exclude"
        )
    return members


def pack_editable(plan: BuildPlan, metadata: Metadata, out: Path, environ: Environ) -> Path:
    """A wheel that holds only a pointer to the source tree."""
    members = editable.members(plan, metadata.identity.version)
    members |= packing.dist_info_of(plan.project, metadata, plan.wheel_tag, environ)
    return wheel_writer.write(members, "-".join(plan.wheel_tag), out, environ)


def metadata_of(plan: BuildPlan, identity: Identity, environ: Environ) -> Metadata:
    """The identity and requirements of a wheel. It compiles nothing, so resolvers need not wait."""
    requirements: dict[str | None, list[str]] = {None: [*plan.requirements]}
    if protos := plan.project.settings.protos:
        requirements.setdefault(protos.extra, []).append(_protobuf_requirement(environ))
    return Metadata(identity, requirements)


def _protobuf_requirement(environ: Environ) -> str:
    """Requires a protobuf as new as our protoc, since an older one refuses the generated code."""
    with files.scratch_folder() as scratch:
        files.write_if_changed(scratch / "empty.proto", 'syntax = "proto3";')
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--python_out=.", "empty.proto"]
        process.attempt(protoc, cwd=scratch, env=environ)
        text = "".join(file.read_text("utf-8") for file in scratch.glob("*.py"))
    if match := re.search(r"Protobuf Python Version: (\S+)", text):
        return f"protobuf>={match[1]}"
    raise ConfigError(
        "the project has protos, but protoc is missing or too old",
        fix="run `pip install --upgrade grpcio-tools` beside opforge",
    )


def _version_files(project: Project, version: str, environ: Environ) -> contents.Contents:
    members: contents.Contents = {}
    for file, content in git_version.version_files(project, version, environ).items():
        for folder in (*project.packages.values(), *project.modules):
            if file.is_relative_to(folder):
                members[str(file.relative_to(folder.parent))] = content
    return members


def _refuse_replacing(file: Path, source: Path | bytes) -> None:
    if not contents.looks_generated(file) and file.read_bytes() != files.content(source):
        raise ConfigError(
            f"the wheel would hold a generated file in the place of {file}",
            fix="rename or delete that file",
        )
