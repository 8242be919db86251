"""`opforge wheel` for a requirement, or for several environments."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.tags import compatible_tags, cpython_tags

from opforge.base.context import Context
from opforge.base.errors import ConfigError
from opforge.base.versions import python_tag, release_of
from opforge.doctor import python_and_torch
from opforge.inputs.probe_cache import ProbeCache
from opforge.package import wheel_reader
from opforge.package.dist_info import Identity
from opforge.project.loading import load_settings
from opforge.toolchain import sources
from opforge.toolchain import target as targets
from opforge.toolchain.sources import Source
from opforge.toolchain.target import Target
from opforge.workflows import toolchain
from opforge.workflows.building import BuildRequest
from opforge.workflows.wheel import build_wheel


class _Built(NamedTuple):
    wheel: Path
    made_from: object
    """The sources, and the kind of GPU with its toolkit's major version."""


def build_wheels(
    requirement: str,
    pythons: Sequence[str | None],
    request: BuildRequest,
    out: Path | None,
    context: Context,
    *,
    fetches_toolchain: bool,
) -> None:
    """The oldest torch and Python come first, since their wheel may serve the others too."""
    sources.checked(requirement)
    if request.platform:
        raise ConfigError("--platform takes one folder and one --python", fix="build them in turn")
    chosen = [chosen_target(python, context) for python in pythons]
    chosen.sort(key=lambda item: (release_of(item.torch.version), release_of(item.python.version)))
    results, top = list[_Built](), request.root if os.path.isdir(request.root) else Path()
    out = (out or top / "wheels") / "{torch}" if len(chosen) > 1 or not out else out
    for target in chosen:
        with sources.fetched(requirement, target, context) as source:
            own = request._replace(root=source.root, python=target)
            gpu = toolchain.wanted_accelerator(own, target, context)
            made_from = (
                source.root,
                gpu,
                gpu and release_of(gpu.version_in(target.torch) or "")[0],
            )
            alike = (item.wheel for item in results if item.made_from == made_from)
            wheel = next((wheel for wheel in alike if _serves(wheel, target)), None)
            if wheel is None:
                building = toolchain.with_toolchain(own, context) if fetches_toolchain else context
                wheel = build_behind_link(own, target, source, out, building)
        results.append(_Built(wheel, made_from))
    for target, result in zip(chosen, results, strict=True):
        python, torch = target.python, target.torch.version
        context.log.heading(f"For {python.executable} (Python {python.version}, torch {torch})")
        context.log.say(f"  {result.wheel}")


def chosen_target(python: str | None, context: Context) -> Target:
    """An active environment is never passed over, even if it has no torch."""
    named = python or context.environ.get("VIRTUAL_ENV")
    executable = named or python_and_torch.choose(None, context.environ).executable
    origin = "--python" if python else "the active environment" if named else "the first with torch"
    if target := targets.find(executable, origin, context.environ, ProbeCache()):
        return target
    raise ConfigError(
        f"torch is not installed for {executable}",
        fix="install the torch that you want there, or name another environment with --python",
    )


def build_behind_link(
    request: BuildRequest, target: Target, source: Source, out: Path, context: Context
) -> Path:
    """Through the link, all environments with the same torch have the same commands and objects."""
    try:
        load_settings(source.root)
    except ConfigError as problem:
        if source.root.is_relative_to(source.workspace):  # the user cannot mend its files
            problem.fix = "install it with `pip install --no-build-isolation`"
        raise
    with targets.behind_link(target, source.workspace / "environment", context.environ) as linked:
        return build_wheel(request._replace(python=linked), out, Identity(), context)


def _serves(wheel: Path, target: Target) -> bool:
    with wheel_reader.opened(wheel) as opened:
        record, tags = opened.build_record(), opened.tags
    python, torch, platforms = target.python, target.torch, [tag.platform for tag in tags]
    version, abi = release_of(python.version), python_tag(python.version) + python.abi_flags
    usable = {*cpython_tags(version, [abi], platforms), *compatible_tags(version, None, platforms)}
    if record is None or not tags & usable:
        return False
    release = "{}.{}".format(*release_of(torch.version))
    is_admitted = Requirement(record.torch_requirement).specifier.contains(release)
    return is_admitted and (record.cxx11_abi == torch.cxx11_abi or not record.abi.uses_aten)
