"""The files of a build folder that neither CMake nor ninja writes."""

import os
from pathlib import Path

from opforge.base import files, ownership
from opforge.compile.caches import compiler_cache
from opforge.compile.cmake import lists
from opforge.compile.cmake.syntax import check_path
from opforge.compile.paths import is_really_built
from opforge.compile.steps import Step
from opforge.plan.model import EXTERNAL_FOLDER, BuildPlan

_MOST_BUILD_FOLDERS = 12


def make(plan: BuildPlan) -> None:
    """With its links. Through those, commands are the same everywhere, and caches hit."""
    folder = plan.build_dir
    check_path(plan.project.root)
    check_path(folder)
    if not folder.exists():
        _make_room(folder.parent)
    files.write_if_changed(folder / lists.LAUNCHER, compiler_cache.launcher_script(plan))
    os.utime(folder)  # when it was last used
    links = {f"{EXTERNAL_FOLDER}/{name}": path for name, path in plan.external_links.items()}
    links |= {"torch": plan.target.torch.prefix} if plan.target.torch.is_installed else {}
    for name, path in links.items():
        _link(folder / name, path)


def write_cmake_project(plan: BuildPlan) -> None:
    """The ledger watches these files like any other input."""
    for name, text in lists.runtime_files(plan).items():
        files.write_if_changed(plan.build_dir / name, text)
    files.write_if_changed(plan.build_dir / "CMakeLists.txt", os.fsencode(_top_file(plan)))
    for library in plan.libraries if plan.may_link_siblings else ():
        link = plan.build_dir / lists.SONAME_FOLDER / lists.soname_of(library)
        _link(link, plan.build_dir / lists.output_of(library))


def empty(plan: BuildPlan) -> None:
    """The generators' files stay, since they have a record of their own."""
    for path in plan.build_dir.iterdir():
        if path.name != EXTERNAL_FOLDER:
            files.remove(path)
    make(plan)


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


def _make_room(build_root: Path) -> None:
    folders = [launcher.parent for launcher in build_root.glob(f"*/{lists.LAUNCHER}")]
    folders.sort(key=lambda folder: folder.stat().st_mtime_ns, reverse=True)
    for folder in folders[_MOST_BUILD_FOLDERS - 1 :]:
        files.remove(folder)
