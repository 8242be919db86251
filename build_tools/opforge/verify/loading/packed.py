"""Checks the files that are about to become a wheel."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from opforge import binary
from opforge.base.context import Context
from opforge.base.errors import BuildError
from opforge.base.log import Logger, some
from opforge.binary.dependencies import Need
from opforge.package.contents import Contents
from opforge.plan.model import BuildPlan
from opforge.project import metadata, prebuilt
from opforge.toolchain.platforms.windows import Windows, impossible_names
from opforge.verify.loading import binaries, faults, providers, symbols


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


def check(plan: BuildPlan, members: Contents, context: Context) -> None:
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
    machines = {item.machine for item in found.all if item.member in declared}
    found = replace(found, all=[item for item in found.all if item.machine in machines])
    search_path = [*target.python.search_path, *sys.path]  # pip's isolation has its own folders
    faults.require_loadable(found, faults.LoadSite(search_path, is_source, supplies), failure)

    def installed() -> list[Path]:
        names = providers.installed_files(found.requirements, search_path)
        paths = [Path(target.python.executable), *Path(target.torch.prefix).glob("lib/*.so*")]
        paths += [Path(top, n) for n in filter(prebuilt.is_library, names) for top in search_path]
        return [path.resolve() for path in paths if os.path.isfile(path)]

    faults.require_none([*symbols.undefined_symbols(found, folders, installed)], failure)
