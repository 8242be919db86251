"""Makes a library that links another of the project find it, wherever the package is moved.

In the build folder it needs that library by a soname, which no file of the package has. The copy
that ships needs it by a path from its own folder. The file's name alone would not do: the loader
takes any library of that name which the process has already, such as another package's `_core.so`.
The same holds for helper libraries.
"""

import os
from pathlib import Path

from opforge.base import files, process
from opforge.base.context import Context
from opforge.compile import programs
from opforge.compile.cmake import lists
from opforge.inputs.probe_cache import Findings, ProbeCache
from opforge.plan.model import BuildPlan
from opforge.project.prebuilt import is_library


def made_relative(plan: BuildPlan, built: dict[str, Path], context: Context) -> dict[str, Path]:
    """Replaces libraries, by path in a wheel, with such copies. Cached, so a no-op reads none."""
    prefix = f"{plan.helper_folder}/"
    helpers = {name.removeprefix(prefix): name for name in built if name.startswith(prefix)}
    if not (plan.may_link_siblings or helpers):
        return built
    libraries = {member: file for member, file in built.items() if is_library(member)}

    def copy_changed() -> Findings:
        copies = {
            member: str(copy)
            for member, file in libraries.items()
            if (copy := _copy_to_ship(plan, member, file, helpers, context))
        }
        return Findings(copies, [*map(str, libraries.values()), *copies.values()])

    key = ("sibling links", libraries, [_place(plan, member) for member in libraries])
    copies = ProbeCache(plan.project.build_root).get(key, copy_changed)
    return built | {member: Path(copy) for member, copy in copies.items()}


def _copy_to_ship(
    plan: BuildPlan, member: str, file: Path, helpers: dict[str, str], context: Context
) -> Path | None:
    """Writes the edited copy. None if the file can ship as it is."""
    from opforge.binary import elf

    siblings = {lists.soname_of(library): _place(plan, library.file) for library in plan.libraries}
    if (library := elf.read(file)) is None:
        return None
    here, options = os.path.dirname(_place(plan, member)), []
    for name in sorted(siblings.keys() & library.needed):
        options += ["--replace-needed", name, plan.target.platform.run_path(here, siblings[name])]
    # The name stays too, since symbol versions refer to it. The path comes first, and so wins.
    is_users_own = plan.project.in_place(member) == file
    for name in () if is_users_own else sorted(helpers.keys() & library.needed):
        options += [
            "--add-needed",
            plan.target.platform.run_path(here, _place(plan, helpers[name])),
        ]
    is_sibling = library.soname in siblings
    if not (options or is_sibling):
        return None
    copy = plan.build_dir / "shipped" / plan.purpose / member
    with files.replacing(copy) as partial:
        partial.write_bytes(elf.without_soname(file) if is_sibling else file.read_bytes())
        partial.chmod(0o755)
        if options:
            patchelf = programs.find("patchelf", context.environ)
            command: process.Command = [patchelf, *options, partial]
            process.capture(command, failure=f"patchelf cannot edit {file}", env=context.environ)
    return copy


def _place(plan: BuildPlan, member: str) -> str:
    return str(plan.project.in_place(member)) if plan.purpose == "rebuild" else member
