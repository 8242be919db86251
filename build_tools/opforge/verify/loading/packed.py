"""Checks the files that are about to become a wheel."""

import os
import sys
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from opforge import binary
from opforge.base.context import Context
from opforge.base.errors import BuildError
from opforge.base.log import Logger, some
from opforge.binary.dependencies import Need
from opforge.cxx.command import arguments
from opforge.package.contents import Contents
from opforge.plan.model import BuildPlan
from opforge.project import metadata, prebuilt
from opforge.toolchain import provided_libraries
from opforge.toolchain.platforms.windows import Windows, impossible_names
from opforge.verify.loading import binaries, faults, modules, providers
from opforge.verify.loading.faults import Fault
from opforge.verify.loading.symbols import SymbolSearch


def without_foreign_binaries(plan: BuildPlan, members: Contents, log: Logger) -> Contents:
    """Leaves out the prebuilt libraries that a project has for other platforms."""
    platform = plan.target.platform
    own = (platform.system, platform.machine) if plan.libraries else None
    kept = dict(members)
    for member, source in members.items():
        item = binary.read_if_sound(source, with_windows=True) if isinstance(source, Path) else None
        if item and (item.system, item.machine) != own:
            log.warn(f"{member} is for {item.system} on {item.machine}, and is left out")
            del kept[member]
    return kept


def check(
    plan: BuildPlan,
    members: Contents,
    named: Collection[str],
    context: Context,
    *,
    tolerated: Collection[str] = (),
) -> None:
    """`named` has the libraries that the project's settings name, whether they are built or not.

    The faults of `tolerated` members are only warnings: a project may ship an optional plugin.
    """
    project, target = plan.project, plan.target
    for_windows = isinstance(target.platform, Windows)
    if for_windows and (names := impossible_names(members)):
        raise BuildError(
            f"Windows cannot hold these files: {some(names)}",
            'it ignores case, and refuses names such as aux and the characters <>:"|?*',
            fix="rename them, or list them under `exclude`",
        )
    failure = f"a wheel of {project.name} would not load on another machine"
    variable = context.environ.get("LD_LIBRARY_PATH", "").split(":")
    folders = [*filter(os.path.isabs, variable), *providers.environment_folders(target)]

    def is_source(folder: Path) -> bool:
        whole = project.root / folder
        is_inside = any(prebuilt.belongs_to(whole, top) for top in (project.root, plan.build_dir))
        return is_inside and (folder.is_absolute() or os.path.isdir(whole))

    def supplies(need: Need) -> bool:
        """auditwheel bundles a library from any of these folders, so they must not stop a build."""
        for folder in (*need.absolute_folders, *folders):
            if os.path.isfile(f"{folder}/{need.name}") and not is_source(Path(folder)):
                context.log.warn(
                    f"{need.by.member} needs {need.name} from {folder}, which another machine "
                    "may lack; `opforge release` would bundle it"
                )
                return True
        words = [word for library in plan.libraries for word in library.recipe.linking.libraries]
        stubs = filter(prebuilt.holds_stubs, prebuilt.library_folders(project.root, words))
        stems = {name.partition(".")[0] for folder in stubs for name in os.listdir(folder)}
        # cibuildwheel's repair may be told of more folders, and fails if it finds none.
        return need.name.partition(".")[0] in stems or context.environ.get("CIBUILDWHEEL") == "1"

    written = metadata.requirements(project.file, project.document).values()
    required = [*plan.requirements, *(text for texts in written for text in texts)]
    declared = [library.file for library in plan.libraries]
    found = binaries.read(members, [*map(Requirement, required)], declared, for_windows=for_windows)
    if damaged := found.damaged_libraries:
        raise BuildError(failure, *damaged, fix="replace that file, or exclude it")
    # A package may carry libraries for other processors too, of which nothing is known here.
    found = replace(found, all=[i for i in found.all if i.machine == target.platform.machine])
    found = replace(found, system_libraries=project.settings.system_libraries)
    search_path = [*target.python.search_path, *sys.path]  # pip's isolation has its own folders

    def fatal(reasons: list[Fault]) -> Iterator[Fault]:
        for fault in reasons:
            if fault.text.startswith(tuple(f"{member} " for member in tolerated)):
                context.log.warn(fault.text)
            else:
                yield fault

    site = faults.LoadSite(search_path, is_source, supplies)
    faults.require_none([*fatal(faults.of_loading(found, site))], failure)
    search = SymbolSearch(found, target, [*folders, *_linker_folders(plan)], search_path)
    promised = [item.file for item in plan.libraries if item.python_module and item.name in named]
    left_out = {*named} - {library.name for library in plan.libraries}
    reasons = [
        *search.faults(context.log),
        *(_unrequired_gpu_libraries(plan, found) if project.settings.cmake else ()),
        *modules.without_init_function(found, promised),
    ]
    lacking = modules.left_out_imports(found, project, members, left_out)
    faults.require_none(
        [*fatal(reasons), *lacking], f"a wheel of {project.name} could not be imported"
    )


def _unrequired_gpu_libraries(plan: BuildPlan, wheel: binaries.WheelBinaries) -> Iterator[Fault]:
    """The requirements are fixed before CMake runs, so they lack what only its code links."""
    required = {canonicalize_name(item.name) for item in wheel.requirements}
    for need in wheel.unmet_needs():
        vendors = plan.toolchain.gpu_libraries.by_option.get(f"-l:{need.name}")
        comes_with_torch = plan.abi.uses_aten and provided_libraries.is_provided(need.name)
        if vendors and vendors.distribution not in required and not comes_with_torch:
            yield Fault(
                f"{need.by.member} needs {need.name}, but nothing requires {vendors.distribution}",
                f'add "-l{need.name.partition(".")[0].removeprefix("lib")}" to link-flags too',
            )


def _linker_folders(plan: BuildPlan) -> Iterator[str]:
    """Where the linker has found a library that the machine lacks, or a stub of it."""
    for linking in (library.recipe.linking for library in plan.libraries):
        searched = (item.value for item in arguments(linking.libraries) if item.name == "-L")
        yield from (os.path.join(plan.project.root, folder) for folder in searched)
        yield from (folder.here for folder in linking.package_folders)
    yield from map(str, plan.build_dir.glob("stub/**/"))
    yield from plan.toolchain.toolkit.library_folders if plan.toolchain.toolkit else ()
