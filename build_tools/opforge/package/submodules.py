"""Finds the git submodules that a build needs and that are not checked out."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from opforge.base.context import Context, Environ
from opforge.base.errors import ConfigError, MissingInputError, OpforgeError
from opforge.base.git import LINK_MODE, SUBMODULE_MODE, Git
from opforge.cxx import includes
from opforge.project.globs import walk
from opforge.project.model import Project

_WORD = r"[\w.+-]+"
_CMAKE_FILE = re.compile(r"(.*/)?CMakeLists\.txt|.*\.cmake")
_CODE_FILE = re.compile(r".*\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|inc|inl)")


class _EmptySubmodule(NamedTuple):
    folder: Path
    repository: Path | None
    """The one that lists it; None if the sources are no git checkout."""


def require_needed(project: Project, context: Context) -> None:
    """Raises if a submodule that the build needs is empty, and warns of other empty ones."""
    root, (needed, others) = project.root, _empty(project, context.environ)
    for submodule in others:
        context.log.warn(
            f"the sdist lacks the submodule {submodule.folder.relative_to(root)}, which no build "
            f"seems to need\n  fix: {_fix(submodule, root)}"
        )
    if needed:
        names, fix = _names_and_fix(needed, root)
        raise ConfigError(
            f"the sdist would lack the files of a submodule that is not checked out: {names}",
            fix=fix,
        )


def blame(project: Project, problem: OpforgeError, environ: Environ) -> OpforgeError:
    """The error to show for a build that missed a file: `problem`, unless a submodule is empty."""
    root, (needed, others) = project.root, _empty(project, environ)
    if isinstance(problem, ConfigError):  # it quotes the path
        needed = [item for item in needed if os.path.relpath(item.folder, root) in problem.message]
    if isinstance(problem, MissingInputError) and (text := problem.evidence):
        needed = [
            item for item in (*needed, *others) if item.folder.name in re.findall(_WORD, text)
        ]
    if not needed:
        return problem
    names, fix = _names_and_fix(needed, root)
    details = [
        problem.message,
        *problem.details,
        *([f"if the submodule is not the cause: {problem.fix}"] if problem.fix else []),
    ]
    return type(problem)(f"a submodule is not checked out: {names}", *details, fix=fix)


def _empty(
    project: Project, environ: Environ
) -> tuple[list[_EmptySubmodule], list[_EmptySubmodule]]:
    """Those that the build needs, and the others in the project."""
    root, git = project.root, Git(project.root, environ)
    top = git.top_level()
    if top:
        empty = [*_empty_in(top, environ)]
    else:
        empty = [_EmptySubmodule(root / name, None) for name in listed_and_empty(root)]
    if not empty:
        return [], []
    named, words = _named_paths(project, git), _words_in_build_files(project)
    needed, others = [], []
    for submodule in empty:
        folder = submodule.folder
        is_inside = folder.is_relative_to(root)
        is_named = any(p.is_relative_to(folder) or folder.is_relative_to(p) for p in named)
        if is_named or (is_inside and folder.name in words):
            needed.append(submodule)
        elif is_inside:
            others.append(submodule)
    return needed, others


def _names_and_fix(submodules: list[_EmptySubmodule], root: Path) -> tuple[str, str]:
    names = ", ".join(os.path.relpath(submodule.folder, root) for submodule in submodules)
    return names, " && ".join(dict.fromkeys(_fix(submodule, root) for submodule in submodules))


def _fix(submodule: _EmptySubmodule, root: Path) -> str:
    folder, repository = submodule
    if repository is None:
        return "git clone --recurse-submodules URL"
    # From the project's folder, git reaches the submodules of the repository that holds it.
    is_nested = not root.is_relative_to(repository)
    words = ["git", *(["-C", os.path.relpath(repository, root)] if is_nested else [])]
    words += ["submodule", "update", "--init", "--recursive", "--checkout"]
    words += ["--force"] if os.path.lexists(folder / ".git") else []  # else git sees nothing to do
    return shlex.join([*words, os.path.relpath(folder, repository if is_nested else root)])


def _empty_in(repository: Path, environ: Environ) -> Iterator[_EmptySubmodule]:
    for name in Git(repository, environ).tracked_as(SUBMODULE_MODE):
        folder = repository / name
        if _is_empty(folder):
            yield _EmptySubmodule(folder, repository)
        elif Git(folder, environ).top_level() == folder:
            yield from _empty_in(folder, environ)


def listed_and_empty(root: Path) -> list[str]:
    """The submodules in .gitmodules whose folders are empty, as in a repository's archive."""
    names = re.findall(r"(?m)^\s*path\s*=\s*(.+?)\s*$", _text(root / ".gitmodules"))
    return [name for name in names if os.path.isdir(root / name) and _is_empty(root / name)]


def _is_empty(folder: Path) -> bool:
    return not os.path.isdir(folder) or set(os.listdir(folder)) <= {".git"}


def _named_paths(project: Project, git: Git) -> list[Path]:
    """The files and folders that the settings name, and the targets of links that lead to them."""
    settings, root = project.settings, project.root
    parts = project.all_inputs
    names = [*settings.packages, *settings.headers, *project.include_dirs]
    names += filter(None, (settings.ops, settings.smoke, settings.cmake))
    names += [settings.protos.root] if settings.protos else []
    sources = (pattern for part in parts for pattern in (*part.sources, *part.isa_sources))
    for pattern in (*sources, *settings.inputs):
        # Only a pattern with a wildcard in its folders reaches below the folder that it names.
        names.append(re.sub(r"[^/]*[*?[].*/.*", "", pattern))
    named = [Path(os.path.realpath(root / name)) for name in names]
    named = [path for path in named if not root.is_relative_to(path)]
    links = [root / name for name in git.tracked_as(LINK_MODE)]
    followed = (link for link in links if any(map(link.is_relative_to, named)))
    return [*named, *(Path(os.path.realpath(link)) for link in followed)]


def _words_in_build_files(project: Project) -> set[str]:
    """Those of the settings, the #include lines and the CMake code: any may name a folder."""
    root, settings = project.root, project.settings
    texts = [str(project.document["tool"]["opforge"])]
    for name in walk(root, [root / "build"]):
        if _CODE_FILE.fullmatch(name):
            texts += [item.name for item in includes.included_by(_text(root / name))]
        elif settings.cmake and _CMAKE_FILE.fullmatch(name):
            texts.append(re.sub(r"#.*", "", _text(root / name)))
    return {word for text in texts for word in re.findall(_WORD, re.sub(r"\B-[IL]", "", text))}


def _text(file: Path) -> str:
    return file.read_text(errors="replace") if os.path.isfile(file) else ""
