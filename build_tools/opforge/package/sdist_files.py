"""Chooses an sdist's files: what git tracks and what the build needs. Any other may be a secret."""

import fnmatch
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from opforge.base.context import Context, Environ
from opforge.base.errors import ConfigError
from opforge.base.git import Git
from opforge.base.log import some
from opforge.cxx import flag_paths, includes
from opforge.package import contents, git_version
from opforge.package.placement import Placement
from opforge.plan.model import HELPER_FOLDER
from opforge.project.globs import HEADER_SUFFIXES, SOURCE_SUFFIXES, matching, walk
from opforge.project.inputs import declared_inputs, files_in_flags
from opforge.project.metadata import named_files
from opforge.project.model import Project
from opforge.toolchain.platforms import LIBRARY_SUFFIXES

_OUTPUT_FOLDERS = ("build", "dist", "wheels")
_LICENCES = ("LICEN[CS]E*", "COPYING*", "NOTICE*", "AUTHORS*")  # setuptools' default
_PACKAGING_FILES = (*_LICENCES, "README*", "MANIFEST.in", "pyproject.toml", "setup.cfg", "PKG-INFO")
_C_CODE = (*SOURCE_SUFFIXES, *HEADER_SUFFIXES)
_OTHER_CODE = (".py", ".pyi", "py.typed", ".proto")
_WORD = r"[\w.*+-]+"


def chosen(
    project: Project, skip: list[Path], shipped: Collection[str], context: Context
) -> set[str]:
    """The names, relative to the root. `shipped` is what a setup.py takes for its wheel."""
    root, environ = project.root, context.environ
    placed = Placement(project).paths_not_to_pack(contents.last_read(project), environ)
    outputs = [*(folder.resolve() for folder in skip), *(root / name for name in _OUTPUT_FOLDERS)]
    present = {name for name in walk(root, outputs) if _is_source(project, name, placed)}
    by_git = _ask_git(root, present, environ)
    tracked, new = by_git or (_tests(project, present), present)

    packed, asked_for = _in_the_wheel(project, placed)
    packed |= new & {*shipped}
    scripts, in_reach = _reach_of_scripts(project, tracked, new)
    folders = tuple(f"{os.path.normpath(folder)}/" for folder in project.include_dirs)
    in_reach |= {n for n in new if n.startswith(folders) and n.endswith(HEADER_SUFFIXES)}
    # The build takes these for the folder that they are in. Only code surely belongs there.
    taken = packed | in_reach
    needed = _named(project) | asked_for | scripts
    needed |= {name for name in taken & new if name.endswith(_C_CODE)}
    needed |= {name for name in packed & new if name.endswith(_OTHER_CODE)}
    needed |= _included(project, needed | taken, tracked | new)
    if by_git and (doubtful := sorted(taken - tracked - needed)):
        raise ConfigError(
            f"the build may take files that git does not track: {some(doubtful)}",
            fix="`git add` those that the sdist is to publish, or name them in `inputs`; "
            "move the others away",
        )
    names = {name for name in tracked | needed | taken if root / name not in placed}
    if left_out := sorted(new - names - {"PKG-INFO"}):
        context.log.warn(f"the sdist leaves out what git does not track: {some(left_out)}")
    return names


def refuse_untracked(
    root: Path,
    names: Collection[str],
    built: Collection[str],
    include_dirs: Sequence[str],
    environ: Environ,
) -> None:
    """For an sdist that another tool has filled. `built` has the sources and the packages."""
    present = {name for name in names if (root / name).is_file() and ".egg-info/" not in name}
    tracked, new = _ask_git(root, present, environ) or (present, present)
    own = {os.path.relpath(root / path, root) for path in ("setup.py", *built)}
    harmless = tracked | (present & own)
    harmless |= {name for name in new if name.endswith(_OTHER_CODE) and _is_among(name, own)}
    harmless |= {name for pattern in _PACKAGING_FILES for name in fnmatch.filter(new, pattern)}
    waiting = [f"{root}/{name}" for name in harmless if name.endswith(_C_CODE)]
    while waiting and present - harmless:
        for item in includes.included_by(includes.read(file := waiting.pop())):
            path = item.find(file, include_dirs)
            if path and (name := os.path.relpath(path, root)) in present and name not in harmless:
                harmless.add(name)
                waiting.append(path)
    if doubtful := sorted(present - harmless):
        raise ConfigError(
            f"the sdist would hold files that git does not track: {some(doubtful)}",
            fix="`git add --force` those that it is to publish; move the others away",
        )


def _is_source(project: Project, name: str, placed: Collection[Path]) -> bool:
    """Whether no build made it. A library outside the packages may be one that is linked."""
    path = project.root / name
    if path.suffix in LIBRARY_SUFFIXES:
        in_package = any(path.is_relative_to(folder) for folder in project.packages.values())
        if in_package or path.parent in project.import_roots:
            return False
    # A link into the build folder, as to compile_commands.json, dangles or names this machine.
    is_built = path.is_symlink() and path.resolve().is_relative_to(project.root / "build")
    is_built |= path.suffix in (".o", ".pyc") or path.name.startswith("_opforge")
    is_built |= path.is_relative_to(project.in_place(f"{project.package}/{HELPER_FOLDER}"))
    return path.is_file() and not (is_built or path in placed or ".egg-info/" in name)


def _ask_git(root: Path, present: set[str], environ: Environ) -> tuple[set[str], set[str]] | None:
    """The files that it tracks, and the others that it does not ignore. None for no checkout."""
    git = Git(root, environ)
    listed = {*git.files_with_submodules("--cached")}
    visible = listed | {*git.files_with_submodules("--others", "--exclude-standard")}
    if not (listed or "pyproject.toml" in visible):
        return None
    # An sdist has the content behind a link, so git must track that too.
    top = git.top_level() or root
    real = {f"{top}/{name}" for name in Git(top, environ).files_with_submodules("--cached")}
    tracked = {n for n in present if _is_among(n, listed) and os.path.realpath(root / n) in real}
    return tracked, {name for name in present - tracked if _is_among(name, visible)}


def _tests(project: Project, present: set[str]) -> set[str]:
    """What `opforge test` needs. Outside a checkout, it stands for what git would track."""
    snapshot = project.settings.ops and str(
        Path(project.settings.ops).with_suffix(".snapshot.json")
    )
    return {*fnmatch.filter(present, "tests/*.py"), *(n for n in present if n == snapshot)}


def _is_among(name: str, listed: set[str]) -> bool:
    """git lists a link to a folder, or another repository, in the place of its files."""
    folders = [*map(str, Path(name).parents)]
    return name in listed or any(folder in listed or f"{folder}/" in listed for folder in folders)


def _named(project: Project) -> set[str]:
    """What the settings name, by itself or by a pattern."""
    root, settings = project.root, project.settings
    names = [project.file.name, settings.ops, settings.smoke, *_scripts(project)]
    names += [*named_files(project.file, project.document), *project.source_files]
    names += files_in_flags(project)
    patterns = [*project.document["project"].get("license-files", _LICENCES)]
    build_system = project.document.get("build-system", {})
    module = re.split(r"\W", str(build_system.get("build-backend")))[0]
    for folder in map(os.path.normpath, build_system.get("backend-path", ())):
        patterns += (
            [f"{module}.py", f"{module}/**/*.py"] if folder == "." else [f"{folder}/**/*.py"]
        )
    names += [name for item in patterns for name in matching(root, item) if (root / name).is_file()]
    inputs = (os.path.relpath(path, root) for path in declared_inputs(project))
    names += [path for path in inputs if not path.startswith(("../", "build/"))]
    return {_inside(project, name) for name in names if name}


def _in_the_wheel(project: Project, placed: set[Path]) -> tuple[set[str], set[str]]:
    """The files that it has as they are, and those of them that `include` asks for."""
    written = {member: str(file) for member, file in contents.written(project, placed).items()}
    copied = (str(file) for _, file in contents.copies(project) if file not in placed)
    generated = {*map(str, git_version.version_paths(project).values())}
    asked_for = (
        m for pattern in project.settings.include for m in fnmatch.filter(written, pattern)
    )
    return (
        {_inside(project, file) for file in {*written.values(), *copied} - generated},
        {_inside(project, written[member]) for member in asked_for},
    )


def _scripts(project: Project) -> list[str]:
    """The project's own build code, of which only a build can tell what it reads."""
    names = [project.settings.cmake, *(words[0] for words in project.settings.generators.values())]
    if "setup.py" in project.source_files:
        names += ["setup.py", "setup.cfg", "MANIFEST.in", "CMakeLists.txt"]
    return [os.path.normpath(name) for name in names if name and (project.root / name).is_file()]


def _reach_of_scripts(
    project: Project, tracked: set[str], new: set[str]
) -> tuple[set[str], set[str]]:
    """Of these files: the build code, and those that it names by themselves or by their folder."""
    arguments = (word for words in project.settings.generators.values() for word in words)
    words, scripts = {*re.findall(_WORD, " ".join(arguments))}, set[str]()
    files, waiting = tracked | new, {*_scripts(project)}
    while waiting:
        scripts |= waiting
        text = "\n".join(includes.read(f"{project.root}/{script}") for script in waiting)
        text = re.sub(r"(?m)(^|\s)#.*", "", text)
        words |= {*re.findall(_WORD, text)}
        imports = " ".join(re.findall(r"(?m)^[ \t]*(?:from|import) (.*)", text))
        modules = {f"{module}.py" for module in re.findall(r"\w+", imports)}
        called = modules | {word if word.endswith(".cmake") else f"{word}.cmake" for word in words}
        called |= {"CMakeLists.txt"} if "add_subdirectory" in text.lower() else set()
        waiting = {name for name in files - scripts if os.path.basename(name) in called}
        # A file of that name in a folder that no script leads to is some other file.
        known = words | {*re.findall(r"\w+", imports), *"/".join(scripts).split("/")}
        waiting = {n for n in waiting if n not in new or known.issuperset(n.split("/")[:-1])}
    by_pattern = tuple(suffix for suffix in _C_CODE if f"*{suffix}" in words)
    return scripts, {n for n in files if words & {*n.split("/")} or n.endswith(by_pattern)}


def _included(project: Project, starts: set[str], visible: set[str]) -> set[str]:
    """The project's files that these include, under any flags."""
    root, flags = project.root, (word for part in project.all_inputs for word in part.all_flags)
    folders = {*project.include_dirs, *project.settings.headers, *flag_paths.find(flags)}
    folders |= {"."} if _scripts(project) else set()  # they name any other folder that they add
    places = [str(root / folder) for folder in folders]
    found: set[str] = set()
    waiting = [name for name in starts if name.endswith(_C_CODE)]
    while waiting:
        for path, is_optional in _candidates(str(root / waiting.pop()), places, root):
            name = os.path.relpath(path, root)
            # A header that git ignores, and that the code can do without, has local settings.
            is_wanted = name in visible or not (is_optional or name.startswith(("../", "build/")))
            if is_wanted and name not in found and os.path.isfile(path):
                found.add(name)
                waiting.append(name)
    return found


def _candidates(file: str, folders: list[str], root: Path) -> Iterator[tuple[str, bool]]:
    """Each path that it may include, and whether it can do without."""
    text = includes.read(file)
    optional = {item.name for item in includes.asked_by(text)}
    for item in set(includes.included_by(text)):
        for path in map(Path, item.candidates(file, folders)):
            if item.name:
                yield str(path), item.name in optional
            elif path.is_relative_to(root) and path.is_dir():  # a macro has the name
                headers = (name for name in walk(path) if name.endswith(HEADER_SUFFIXES))
                yield from ((f"{path}/{name}", path == root) for name in headers)


def _inside(project: Project, path: str) -> str:
    name = os.path.relpath(project.root / path, project.root)
    if name.startswith("../"):
        raise ConfigError(
            f"an sdist cannot hold {path}, which lies outside the project",
            fix=f"move it below {project.root}, or link to it from there",
        )
    return name
