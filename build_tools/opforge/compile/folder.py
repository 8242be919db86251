"""The files of a build folder that neither CMake nor ninja writes."""

import os
from pathlib import Path

from opforge.base import files, ownership
from opforge.compile.caches import compiler_cache
from opforge.compile.cmake import lists
from opforge.compile.paths import is_really_built
from opforge.compile.steps import Step
from opforge.plan.model import BuildPlan

_MOST_BUILD_FOLDERS = 12


def prepare(plan: BuildPlan) -> None:
    """Write what CMake reads. The ledger watches these files like any other input."""
    folder = plan.build_dir
    content: dict[str, str | bytes] = {
        lists.LAUNCHER: compiler_cache.launcher_script(plan),
        "CMakeLists.txt": lists.render(plan),
        **lists.runtime_files(plan),
    }
    if not folder.exists():
        _make_room(folder.parent)
    for name, text in content.items():
        files.write_if_changed(folder / name, text)
    os.utime(folder)  # when it was last used
    # Through a link, commands are the same wherever torch is installed, and caches hit.
    link, torch = folder / "torch", plan.target.torch.prefix
    if os.path.realpath(link) != os.path.realpath(torch):
        files.remove(link)
        link.symlink_to(torch)


def publish_compile_commands(plan: BuildPlan) -> None:
    source = plan.build_dir / "compile_commands.json"
    ownership.offer(plan.project.compile_commands, source.read_bytes())


def remove_orphans(folder: Path, old_steps: list[Step], new_steps: list[Step]) -> None:
    """A generated header that no step writes any more must not be found by an #include."""
    kept = {path for step in new_steps for path in step.outputs}
    for path in {path for step in old_steps for path in step.outputs} - kept:
        if is_really_built(path, folder) and os.path.isfile(path):
            os.unlink(path)


def _make_room(build_root: Path) -> None:
    folders = [launcher.parent for launcher in build_root.glob(f"*/{lists.LAUNCHER}")]
    folders.sort(key=lambda folder: folder.stat().st_mtime_ns, reverse=True)
    for folder in folders[_MOST_BUILD_FOLDERS - 1 :]:
        files.remove(folder)
