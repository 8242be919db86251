"""What the routes share: the request for a build, the project's lock, and what a build reports."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from opforge.base import files, ownership
from opforge.base.context import Context
from opforge.base.errors import ConfigError, MissingInputError, OpforgeError
from opforge.base.locks import locked
from opforge.base.log import Logger, size_text
from opforge.base.versions import release_of
from opforge.compile.timeline import Timeline
from opforge.package.contents import Contents
from opforge.plan import report
from opforge.plan.abi import Abi
from opforge.plan.model import BuildPlan, Purpose
from opforge.project import work_folders
from opforge.project.loading import load
from opforge.project.model import Project
from opforge.toolchain.target import Target


class BuildRequest(NamedTuple):
    root: Path
    python: str | Target | None
    flags: Mapping[str, str]
    flags_origin: str = "command line"
    explain: bool = False
    link: bool = True
    timings: bool = False
    platform: str | None = None
    """The name of another than the host's."""
    python_version: str | None = None
    """That platform's, if it is not the version of `python`."""
    is_for_this_machine: bool = False


class InPlace(NamedTuple):
    """A finished build beside the sources."""

    plan: BuildPlan
    work: str
    """A summary; empty if there was none."""
    pointer: str
    """The text of the link's own .pth file, which changes whenever the link has to."""
    pack_link: Callable[[Path], Path]
    """Writes the editable wheel into a folder."""


def project_lock(project: Project, context: Context) -> AbstractContextManager[None]:
    return locked(project.state_root / "lock", f"another build of {project.name}", context.log)


@contextmanager
def locked_project(request: BuildRequest, purpose: Purpose, context: Context) -> Iterator[Project]:
    root = (project := load(request.root, check_files=False)).root
    project = work_folders.with_writable_folders(project, context.environ)
    if purpose == "rebuild" and not all(map(files.is_writable, (root, root / "build"))):
        raise ConfigError(
            f"cannot build in place, because {root} or its build folder is read-only",
            fix="make it writable, or build a wheel with `opforge wheel --out DIR` or pip",
        )
    with project_lock(project, context), naming_empty_submodules(request.root, context):
        for folder in (project.state_root, project.build_root):
            ownership.create(folder / ".gitignore", "*\n")
        # Only now, since files may come and go while we wait.
        yield replace(load(request.root), stand_in=project.stand_in)


def announce_plan(plan: BuildPlan, log: Logger) -> None:
    """Someone at a terminal has read it, if it is that of the last build. A log file needs it."""
    shown, summary = plan.project.build_root / "shown" / "plan", ascii(report.summary(plan))
    if not log.is_interactive or files.write_if_changed(shown, summary):
        report.show_plan(plan, log)
    else:
        report.show_warnings(plan, log)


def wheel_folder(plan: BuildPlan, out: Path | None) -> Path:
    pattern = str(out or plan.project.root / "wheels" / "{variant}")
    torch = _torch_folder(plan.abi, plan.target.torch.version, plan.variant)
    folder = Path(pattern.replace("{variant}", plan.variant).replace("{torch}", torch))
    if not files.is_writable(folder.absolute()):
        raise ConfigError(f"cannot write to {folder}", fix="name another folder with --out")
    return folder


def write_wheel(
    plan: BuildPlan, members: Contents, tags: str, folder: Path, context: Context
) -> Path:
    """No file name says which torch a wheel is for, so one for another moves to a subfolder."""
    from opforge.package import wheel_reader, wheel_writer

    file, earlier = folder / wheel_writer.name_of(members, tags), None
    with suppress(OpforgeError), wheel_reader.opened(file) as found:
        earlier = found.build_record()
    own = _torch_folder(plan.abi, plan.target.torch.version, plan.variant)
    if earlier and (other := _torch_folder(earlier.abi, earlier.torch, earlier.variant)) != own:
        (folder / other).mkdir(exist_ok=True)
        file.replace(folder / other / file.name)
        context.log.say(f"Moved the earlier wheel, for another torch, to {folder / other}")
    return wheel_writer.write(members, tags, folder, context.environ)


def _torch_folder(abi: Abi, torch: str, variant: str) -> str:
    release = "".join(map(str, release_of(torch)))
    return f"torch{release}." * abi.uses_aten + re.sub(r"\W", "", variant)


def show_timings(request: BuildRequest, plan: BuildPlan, timeline: Timeline, log: Logger) -> None:
    if request.timings:
        from opforge.compile.timings import Timings

        Timings(plan, timeline).show(log)


def _preferred_by_pip(wheel: Path) -> list[Path]:
    """pip takes a wheel for its own Python before an abi3 one of the same version."""
    name, version, *_, abi, platform = wheel.name.split("-")
    if abi != "abi3":
        return []
    return sorted(wheel.parent.glob(f"{name}-{version}-cp3*-cp3*-{platform}"))


def report_wheel(wheel: Path, plan: BuildPlan, work: str, started: float, log: Logger) -> None:
    from opforge.verify import sizes

    libraries = sizes.of_libraries(wheel) if plan.toolchain.toolkit else ()
    for library in (item for item in libraries if item.architectures):
        log.field("size", f"{library.member}: {sizes.described(library.by_part)}")
    for other in _preferred_by_pip(wheel):
        log.warn(f"pip prefers {other.name}, which is in the same folder; delete it if it is old")
    size = size_text(wheel.stat().st_size)
    log.done(f"Built {wheel} ({size}; {work or 'nothing compiled'})", started)


@contextmanager
def naming_empty_submodules(root: Path, context: Context) -> Iterator[None]:
    try:
        yield
    except (ConfigError, MissingInputError) as problem:
        from opforge.package import submodules

        raise submodules.blame(load(root, check_files=False), problem, context.environ) from None
