"""Packs what a plan built into a wheel."""

import re
from pathlib import Path

from opforge.base import log
from opforge.base.errors import ConfigError
from opforge.codegen import edges
from opforge.codegen.protos import runtime_requirement
from opforge.package import contents, packing, torch_check
from opforge.package import editable as link
from opforge.package.packing import Identity, Metadata, Tag
from opforge.plan.planning import BuildPlan
from opforge.project.validation import release_of


def pack(plan: BuildPlan, placed: set[Path], identity: Identity, out: Path) -> Path:
    written = contents.written(plan.project, placed)
    generated = contents.generated(plan, placed, identity.name)
    for member in sorted(written.keys() & generated.keys()):
        _refuse_replacing(plan.project.in_place(member), generated[member])
    members = torch_check.added_to(written, plan.project) | generated
    for member in contents.stray_libraries(plan.project, placed, members):
        log.warn(f"{member} was not built here and is left out; list it under include or exclude")
    return packing.pack(plan.project, _metadata(plan, identity), members, _tag(plan), out)


def pack_editable(plan: BuildPlan, out: Path) -> Path:
    """A wheel that holds only a pointer to the source tree."""
    members: contents.Contents = {link.file_name(plan.project): link.text(plan).encode()}
    return packing.pack(plan.project, _metadata(plan, Identity()), members, _tag(plan), out)


def _refuse_replacing(file: Path, source: Path | bytes) -> None:
    content = source if isinstance(source, bytes) else source.read_bytes()
    if not contents.looks_generated(file) and file.read_bytes() != content:
        raise ConfigError(
            f"the wheel would hold a generated file in the place of {file}",
            fix="rename or delete that file",
        )


def _metadata(plan: BuildPlan, identity: Identity) -> Metadata:
    requirements: dict[str | None, list[str]] = {None: [contents.torch_requirement(plan)]}
    protos, edge = plan.project.settings.protos, edges.protos(plan.project)
    if protos and edge:
        protobuf = runtime_requirement(plan.build_dir / edge.outputs[0])
        requirements.setdefault(protos.extra, []).append(protobuf)
    return Metadata(identity, requirements)


def _tag(plan: BuildPlan) -> Tag:
    python = plan.machine.target.python
    platform = re.sub(r"[-.]", "_", python.platform)
    kinds = {library.settings.python_module for library in plan.libraries}
    if any(library.settings.is_tied_to_python for library in plan.libraries):
        interpreter = "cp{}{}".format(*release_of(python.version))
        return interpreter, interpreter + python.abi_flags, platform
    return ("cp311", "abi3", platform) if "abi3" in kinds else ("py3", "none", platform)
