"""Packs what a plan built into a wheel."""

import re
from pathlib import Path

from opforge.base.context import Context, Environ
from opforge.base.errors import BuildError, ConfigError
from opforge.compile.result import BuildResult
from opforge.package import contents, editable, packing, torch_check
from opforge.package.packing import Identity, Metadata
from opforge.plan.model import BuildPlan


def members_of(
    plan: BuildPlan, built: BuildResult, placed: set[Path], identity: Identity, context: Context
) -> contents.Contents:
    written = contents.written(plan.project, placed)
    generated = contents.generated(plan, built, placed, identity.name)
    for member in sorted(written.keys() & generated.keys()):
        _refuse_replacing(plan.project.in_place(member), generated[member])
    members = torch_check.added_to(written, plan) | generated
    for member in contents.stray_libraries(plan.project, placed, members):
        context.log.warn(
            f"{member} was not built here and is left out; list it under include or exclude"
        )
    return members


def pack(
    plan: BuildPlan,
    built: BuildResult,
    members: contents.Contents,
    identity: Identity,
    out: Path,
    environ: Environ,
) -> Path:
    metadata = _metadata(plan, built, identity)
    return packing.pack(plan.project, metadata, members, plan.wheel_tag, out, environ)


def pack_editable(plan: BuildPlan, built: BuildResult, out: Path, environ: Environ) -> Path:
    """A wheel that holds only a pointer to the source tree."""
    pointer = editable.path_file_text(plan).encode()
    members: contents.Contents = {editable.file_name(plan.project): pointer}
    metadata = _metadata(plan, built, Identity())
    return packing.pack(plan.project, metadata, members, plan.wheel_tag, out, environ)


def _refuse_replacing(file: Path, source: Path | bytes) -> None:
    content = source if isinstance(source, bytes) else source.read_bytes()
    if not contents.looks_generated(file) and file.read_bytes() != content:
        raise ConfigError(
            f"the wheel would hold a generated file in the place of {file}",
            fix="rename or delete that file",
        )


def _metadata(plan: BuildPlan, built: BuildResult, identity: Identity) -> Metadata:
    requirements: dict[str | None, list[str]] = {None: [plan.torch_requirement]}
    if protos := plan.project.settings.protos:
        module = next(file for member, file in built.files.items() if member.endswith("_pb2.py"))
        requirements.setdefault(protos.extra, []).append(_protobuf_requirement(module))
    return Metadata(identity, requirements)


def _protobuf_requirement(module: Path) -> str:
    """protobuf refuses to load code that a newer protoc than itself generated."""
    match = re.search(r"Protobuf Python Version: (\S+)", module.read_text(encoding="utf-8"))
    if match is None:
        raise BuildError(f"{module} names no protobuf version", fix="upgrade grpcio-tools")
    return f"protobuf>={match[1]}"
