"""What a built package holds. In-place builds and wheels both take it from here."""

import fnmatch
import glob
import json
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from opforge import __version__, runtime
from opforge.base.errors import ConfigError
from opforge.base.files import sha256
from opforge.codegen import edges
from opforge.compile.cmake.lists import OUTPUT_FOLDER
from opforge.compile.staleness.ledger import Ledger
from opforge.plan import options
from opforge.plan.planning import BuildPlan
from opforge.project import Project
from opforge.project.globs import narrowed, walk
from opforge.project.validation import release_of

Contents = dict[str, Path | bytes]
"""Path in a wheel, to a file or to its content."""

INFO_FILE = "_opforge.json"
INFO_FORMAT = 1
BUILT_FILES = ("*.so", "*.so.*", "*.o", "*.pyc", "*.pyd", "*/_opforge*")


def torch_requirement(plan: BuildPlan) -> str:
    if plan.project.settings.abi == "stable":
        return f"torch>={plan.project.min_torch}"
    major, minor = release_of(plan.machine.target.torch.version)
    return f"torch=={major}.{minor}.*"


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
    return sorted(_matching(_candidates(project, placed), ("*.so", "*.so.*")) - shipped.keys())


def looks_generated(path: Path) -> bool:
    """Whether a build may replace this file though it has no record of making it."""
    by_name = path.suffix == ".so" or path.name.startswith(("_opforge", "_ops.json"))
    return by_name or (path.is_file() and b"enerated by" in path.read_bytes())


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


def generated(plan: BuildPlan, placed: Collection[Path], name: str | None = None) -> Contents:
    """`name` is the distribution's, where a release gives it another."""
    project, build_dir, package = plan.project, plan.build_dir, plan.project.package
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

    for library in plan.libraries:
        add(plan.library_file(library), build_dir / OUTPUT_FOLDER / plan.library_file(library))
    for edge in edges.of(project):
        for member, output in edge.shipped.items():
            add(member, build_dir / output)
    for folder in project.settings.headers:
        for header in walk(project.root / folder):
            add(f"{package}/include/{header}", project.root / folder / header)
    if protos := project.settings.protos:
        for proto in project.proto_files():
            add(f"{protos.package.replace('.', '/')}/{proto}", project.root / protos.root / proto)
    if smoke := _smoke_member(project):
        add(smoke, project.root / str(project.settings.smoke))
    if project.settings.headers or project.settings.ops:
        add(f"{package}/share/cmake/{package}/{package}Config.cmake", _cmake_config(plan))
    add(f"{package}/_opforge.py", runtime.FOLDER / "loader.py")
    _refuse_hidden_modules(plan, contents)
    add(f"{package}/{INFO_FILE}", _info(plan, name or project.name, sorted(contents)))
    return contents


def freshness_guard(plan: BuildPlan, ledger: Ledger) -> Contents:
    project = plan.project
    inside, built = f"{project.root}/", f"{project.build_root}/"
    digests = {
        path.removeprefix(inside): entry[1]
        for path, entry in ledger.entries.items()
        if path.startswith(inside) and not path.startswith(built) and ":" not in entry[1]
    }
    digests[project.file.name] = sha256(project.file)
    libraries = [library.settings for library in plan.libraries]
    patterns = [item for library in libraries for item in (*library.sources, *library.isa_sources)]
    patterns = [part for pattern in patterns for part in narrowed(project.root, pattern)]
    if project.settings.protos:
        patterns.append(f"{glob.escape(project.settings.protos.root)}/**/*.proto")
    matches = {p: sorted(glob.glob(p, root_dir=project.root, recursive=True)) for p in patterns}
    record = json.dumps({"files": digests, "patterns": matches})
    return {
        f"{project.package}/_opforge_fresh.py": runtime.FOLDER / "freshness.py",
        f"{project.package}/_opforge_fresh.json": record.encode(),
    }


def _refuse_hidden_modules(plan: BuildPlan, contents: Contents) -> None:
    """Python prefers `x.so` to `x.py`, even where the library is no module."""
    for library in plan.libraries:
        module = library.name.replace(".", "/") + ".py"
        exists = module in contents or plan.project.in_place(module).exists()
        if exists and not library.settings.python_module:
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


def _info(plan: BuildPlan, name: str, members: list[str]) -> bytes:
    """Holds no path of the build machine and no time, so that wheels are reproducible."""
    project, machine = plan.project, plan.machine
    has_cuda = plan.variant != "cpu"
    info = {
        "format": INFO_FORMAT,
        "name": name,
        "variant": plan.variant,
        "abi": project.settings.abi,
        "torch": machine.target.torch.version,
        "min_torch": project.min_torch,
        "torch_requirement": torch_requirement(plan),
        "flags": {n: s.on for n, s in plan.flags.items() if n not in ("NO_TEST", "USE_CCACHE")},
        "cuda": machine.nvcc.version if machine.nvcc and has_cuda else None,
        "cuda_archs": plan.cuda_archs if has_cuda else [],
        "compiler": f"{machine.cxx.family} {machine.cxx.version}",
        "opforge": __version__,
        "libraries": [
            {
                "name": library.name,
                "file": plan.library_file(library),
                "python_module": library.settings.python_module,
                "cuda": library.uses_cuda,
                "cuda_only": library.cuda_only,
            }
            for library in plan.libraries
        ],
        "files": members,
        "smoke": _smoke_member(project),
    }
    return (json.dumps(info, indent=2) + "\n").encode()


def _cmake_config(plan: BuildPlan) -> bytes:
    loadable = [library for library in plan.libraries if library.settings.python_module is False]
    values = {
        "package": plan.project.package,
        "standard": str(options.cxx_standard(plan)),
        "definition": options.abi_define(plan),
        "libraries": " ".join(plan.library_file(item) for item in loadable if not item.cuda_only),
        "cuda_libraries": " ".join(plan.library_file(item) for item in loadable if item.cuda_only),
    }
    text = (runtime.FOLDER / "config.cmake").read_text()
    for name, value in values.items():
        text = text.replace(f"@{name}@", value)
    return text.encode()
