"""The files of a build folder that neither CMake nor ninja writes."""

import os
from pathlib import Path

from opforge.aten import folder as aten
from opforge.base import files, ownership
from opforge.base.context import Environ
from opforge.compile.cmake import lists
from opforge.compile.cmake.syntax import check_path
from opforge.compile.steps import Step
from opforge.launcher.settings import LAUNCHER, LaunchSettings
from opforge.plan.abi import STABLE
from opforge.plan.model import EXTERNAL_FOLDER, BuildPlan
from opforge.project.inputs import declared_inputs

_MOST_BUILD_FOLDERS = 12


def make(plan: BuildPlan, environ: Environ) -> None:
    """With its links. Through those, commands are the same everywhere, and caches hit."""
    folder = plan.build_dir
    check_path(plan.project.root)
    check_path(folder)
    mark_as_used(folder)
    launch_settings(plan).save()
    links = {f"{EXTERNAL_FOLDER}/{name}": path for name, path in plan.external_links.items()}
    links |= {"torch": plan.target.torch.prefix} if plan.target.torch.is_installed else {}
    for name, path in links.items():
        _link(folder / name, path)
    link_aten_headers(plan, environ)


def link_aten_headers(plan: BuildPlan, environ: Environ) -> None:
    if plan.aten_headers:
        torch, spare = plan.target.torch, plan.project.real_build_root
        _link(
            Path(plan.aten_headers),
            aten.prepared(torch, STABLE.cxx_standard(torch), environ, spare),
        )


def mark_as_used(folder: Path) -> None:
    """A new one takes the place of the least recently used, if there are many."""
    if not folder.exists():
        others = [file.parent for file in folder.parent.glob(f"*/{LAUNCHER}")]
        for other in sorted(others, key=files.mtime, reverse=True)[_MOST_BUILD_FOLDERS - 1 :]:
            files.remove(other)
        folder.mkdir(parents=True)
    os.utime(folder)


def launch_settings(plan: BuildPlan) -> LaunchSettings:
    return LaunchSettings(
        folder=str(plan.build_dir),
        root=str(plan.project.root),
        torch=str(plan.build_dir / "torch"),
        cache_program=plan.toolchain.cache_program or "",
        header_savings=[*plan.header_savings],
        declared_inputs=declared_inputs(plan.project),
        aten_headers=plan.aten_headers,
        replaces_aten=plan.project.replaces_aten,
        python_headers=plan.target.python.include,
    )


def is_built(path: str, folder: object) -> bool:
    """What a build folder has of torch, of packages and from generators counts as a source."""
    inside = path.removeprefix(f"{folder}/")
    return inside != path and not inside.startswith(("torch/", "aten/", f"{EXTERNAL_FOLDER}/"))


def is_really_built(path: str, folder: object) -> bool:
    """Whether it lies in the build folder with links followed, so that it may be deleted."""
    return f"{os.path.realpath(os.path.dirname(path))}/".startswith(f"{folder}/")


def write_cmake_project(plan: BuildPlan) -> None:
    """These files are recorded like any other input."""
    for name, text in lists.runtime_files(plan).items():
        files.write_if_changed(plan.build_dir / name, text)
    files.write_if_changed(plan.build_dir / "CMakeLists.txt", os.fsencode(_top_file(plan)))
    for library in plan.libraries if plan.may_link_siblings else ():
        link = plan.build_dir / lists.SONAME_FOLDER / lists.soname_of(library)
        _link(link, plan.build_dir / lists.output_of(library))


def empty(plan: BuildPlan, environ: Environ) -> None:
    """The generators' files stay, since they have a record of their own."""
    for path in plan.build_dir.iterdir():
        if path.name not in (EXTERNAL_FOLDER, "running"):
            files.remove(path)
    make(plan, environ)
    write_cmake_project(plan)


def publish_compile_commands(plan: BuildPlan) -> None:
    if plan.target.cross_tag:  # an editor parses the sources for this machine
        return
    source = plan.build_dir / "compile_commands.json"
    ownership.offer(plan.project.compile_commands, source.read_bytes())


def remove_orphans(folder: Path, old_steps: list[Step], new_steps: list[Step]) -> None:
    """A generated header that no step writes any more must not be found by an #include."""
    kept = {path for step in new_steps for path in step.outputs}
    for path in {path for step in old_steps for path in step.outputs} - kept:
        if is_really_built(path, folder) and os.path.isfile(path):
            os.unlink(path)


def _top_file(plan: BuildPlan) -> str:
    """Where sources need translating, this writes the list of them too."""
    toolkit = plan.toolchain.toolkit
    if toolkit is None or not toolkit.accelerator.hipifies:
        return lists.render(plan)
    from opforge.codegen.translation.mirror import LIST, Mirror

    mirror = Mirror(plan, toolkit, own_headers=plan.build_dir / "runtime")
    files.write_if_changed(plan.build_dir / LIST, mirror.listing())
    return lists.render(mirror.plan(), [mirror.edge()])


def _link(link: Path, target: str | Path) -> None:
    if os.path.realpath(link) != os.path.realpath(target):
        files.remove(link)
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(target)
