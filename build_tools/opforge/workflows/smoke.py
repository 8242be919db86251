"""`opforge smoke`: chooses the wheel and the target, and runs the smoke test."""

from pathlib import Path

from opforge.base.context import Context
from opforge.base.errors import ConfigError
from opforge.base.versions import release_of
from opforge.inputs.probe_cache import ProbeCache
from opforge.project.loading import load
from opforge.project.model import Project
from opforge.toolchain import target_choice
from opforge.verify import smoke
from opforge.verify.contract import snapshot
from opforge.workflows.extras import require_release_extra


def smoke_test(
    path: Path, root: Path, python: str | None, context: Context, *, require_gpu: bool
) -> None:
    """Tests a wheel, or the newest in a folder. `root` need not hold a project."""
    wheel, project = smoke.read(_newest_wheel(path)), _project_at(root)
    # A wheel holds no snapshot of its schemas, so only its own project can supply one.
    if project and project.settings.ops and project.package == wheel.package:
        snapshot.check(project.root / project.settings.ops, context.log)
    if wheel.foreign is None:
        python = python or _default_python(project, context)
        smoke.smoke(wheel, python, context, require_gpu=require_gpu)
        return
    require_release_extra()
    if python:
        context.log.warn(f"--python has no effect: {wheel.foreign.name} has a Python of its own")
    # The oldest torch is the one most likely to lack something.
    oldest = wheel.record.torch if wheel.record.abi.uses_aten else wheel.record.min_torch
    torch = "torch=={}.{}.*".format(*release_of(oldest or wheel.record.torch))
    smoke.smoke_emulated(
        wheel, wheel.foreign, wheel.pythons[0], torch, context, require_gpu=require_gpu
    )


def _newest_wheel(path: Path) -> Path:
    found = [*path.glob("*.whl"), *path.glob("*/*.whl")] if path.is_dir() else [path]
    if not found or not found[0].is_file():
        raise ConfigError(f"there is no wheel at {path}", fix="build one with `opforge wheel`")
    return max(found, key=lambda wheel: wheel.stat().st_mtime_ns)


def _project_at(root: Path) -> Project | None:
    try:
        return load(root, check_files=False)
    except ConfigError:
        return None


def _default_python(project: Project | None, context: Context) -> str:
    if project:
        target = target_choice.target_installing_if_needed(project, None, context, ProbeCache())
    elif found := target_choice.existing_target(None, None, context.environ, ProbeCache()):
        target = found
    else:
        raise ConfigError(
            "no active environment has torch", fix="name one that has it with --python"
        )
    return target.python.executable
