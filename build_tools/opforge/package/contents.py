"""What a built package holds. In-place builds and wheels both take it from here."""

import fnmatch
import glob
import json
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from opforge import runtime
from opforge.base import ownership
from opforge.base.errors import ConfigError
from opforge.base.files import sha256
from opforge.compile.result import BuildResult
from opforge.package import record
from opforge.plan.model import BuildPlan
from opforge.project.globs import walk
from opforge.project.model import Project
from opforge.runtime.patterns import FileTree
from opforge.toolchain import accelerators
from opforge.toolchain.platforms import LIBRARY_PATTERNS, LIBRARY_SUFFIXES

Contents = dict[str, Path | bytes]
"""Path in a wheel, to a file or to its content."""

BUILT_FILES = (*LIBRARY_PATTERNS, "*.o", "*.pyc", "*.pyd", "*/_opforge*")


def written(project: Project, placed: Collection[Path]) -> Contents:
    """The files in the package folders that people wrote, or that `include` asks for."""
    found = _candidates(project, placed)
    unwanted = _matching(found, (*BUILT_FILES, "*/.*"))
    for pattern in project.settings.include:
        if not (asked_for := _matching(found, [pattern])):
            raise ConfigError(
                f"{project.file}: include: '{pattern}' matches no file to ship",
                fix=f'write it as a path in the wheel, such as "{project.package}/lib/*.so"',
            )
        unwanted -= asked_for
    return {member: file for member, file in found.items() if member not in unwanted}


def stray_libraries(project: Project, placed: Collection[Path], shipped: Contents) -> list[str]:
    """Those that the source tree offers to its imports, and that a wheel would lack."""
    return sorted(_matching(_candidates(project, placed), LIBRARY_PATTERNS) - shipped.keys())


def looks_generated(path: Path) -> bool:
    """Whether a build may replace this file though it has no record of making it."""
    return ownership.is_ours(path, ownership.Claim(is_library=path.suffix in LIBRARY_SUFFIXES))


def _candidates(project: Project, placed: Collection[Path]) -> Contents:
    found: Contents = {
        f"{package}/{name}": folder / name
        for package, folder in project.packages.items()
        for name in walk(folder, hidden=bool(project.settings.include))
        if folder / name not in placed
    }
    found |= {module.name: module for module in project.modules}
    excluded = _matching(found, ("*/_opforge*", *project.settings.exclude))
    return {member: file for member, file in found.items() if member not in excluded}


def _matching(members: Collection[str], patterns: Iterable[str]) -> set[str]:
    return {member for pattern in patterns for member in fnmatch.filter(members, pattern)}


def copies(project: Project) -> Iterator[tuple[str, Path]]:
    """The user's files that the settings put into the package, each after its path in a wheel."""
    root, settings = project.root, project.settings
    for folder in settings.headers:
        for header in walk(root / folder):
            yield f"{project.package}/include/{header}", root / folder / header
    if protos := settings.protos:
        for proto in project.proto_files():
            yield f"{protos.package.replace('.', '/')}/{proto}", root / protos.root / proto
    if smoke := _smoke_member(project):
        yield smoke, root / str(settings.smoke)


def generated(
    plan: BuildPlan, built: BuildResult, placed: Collection[Path], name: str | None = None
) -> Contents:
    """The files that a build adds. `name` is the distribution's, if a release gives another."""
    project, package = plan.project, plan.project.package
    contents: Contents = {}

    def add(member: str, source: Path | bytes) -> None:
        if source in placed:
            return  # our own copy, in a folder of headers that lies inside the package
        if contents.setdefault(member, source) != source:
            raise ConfigError(
                f"two files would become {member}",
                f"{contents[member]!s:.200}",
                f"{source!s:.200}",
                fix="rename one of them",
            )

    for member, output in built.files.items():
        add(member, output)
    for member, original in copies(project):
        add(member, original)
    # The CMake package links by run paths.
    if (project.settings.headers or project.settings.ops) and plan.target.platform.has_run_paths:
        add(f"{package}/share/cmake/{package}/{package}Config.cmake", _cmake_config(plan))
    for member, text in runtime.loader_files(package).items():
        add(member, text)
    _refuse_hidden_modules(plan, contents)
    smoke = _smoke_member(project)
    description = record.BuildRecord.of(plan, name or project.name, sorted(contents), smoke)
    add(f"{package}/{record.FILE_NAME}", description.as_bytes())
    return contents


def freshness_guard(plan: BuildPlan, built: BuildResult) -> Contents:
    project = plan.project
    digests = built.source_digests | {project.file.name: sha256(project.file)}
    patterns = [pattern for library in plan.libraries for pattern in library.source_patterns]
    if project.settings.protos:
        patterns.append(f"{glob.escape(project.settings.protos.root)}/**/*.proto")
    matches = {pattern: FileTree(project.root).matching(pattern) for pattern in patterns}
    seen = json.dumps({"files": digests, "patterns": matches})
    return {
        f"{project.package}/_opforge_fresh.py": runtime.freshness_check(),
        f"{project.package}/_opforge_fresh.json": seen.encode(),
    }


def last_read(project: Project) -> list[str]:
    """The project's files that the build in place was made from, as far as that is still known."""
    file = project.in_place(f"{project.package}/_opforge_fresh.json")
    try:
        return [str(name) for name in json.loads(file.read_bytes())["files"]]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def _refuse_hidden_modules(plan: BuildPlan, contents: Contents) -> None:
    """Refuses a plain library `x.so` beside `x.py`, which Python would import in its place."""
    for library in plan.libraries:
        module = library.name.replace(".", "/") + ".py"
        exists = module in contents or plan.project.in_place(module).exists()
        if exists and not library.python_module:
            raise ConfigError(
                f"the library {library.name} would hide {module} from imports",
                fix="give the library another name, such as _C",
            )


def _smoke_member(project: Project) -> str | None:
    if project.settings.smoke is None:
        return None
    script = Path(os.path.normpath(project.root / project.settings.smoke))
    for folder in project.packages.values():
        if script.is_relative_to(folder):
            return str(script.relative_to(folder.parent))
    return f"{project.package}/_opforge_smoke.py"


def _cmake_config(plan: BuildPlan) -> bytes:
    loadable = [library for library in plan.libraries if library.python_module is False]
    values = {
        "package": plan.project.package,
        "standard": str(plan.cxx_standard),
        "definition": plan.abi_define,
        "libraries": " ".join(library.file for library in loadable if not library.gpu_only),
    }
    for accelerator in accelerators.ALL:
        its_own = (item for item in loadable if item.recipe.accelerator is accelerator)
        values[f"{accelerator.name}_libraries"] = " ".join(i.file for i in its_own if i.gpu_only)
    text = (runtime.FOLDER / "config.cmake").read_text()
    for name, value in values.items():
        text = text.replace(f"@{name}@", value)
    return text.encode()
