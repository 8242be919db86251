"""Finds a project's files, in the same order everywhere."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from opforge.base import limits
from opforge.base.errors import ConfigError
from opforge.project import named_folders
from opforge.runtime.patterns import FileTree, FolderLimitError
from opforge.runtime.patterns import is_environment as is_environment

GPU_SUFFIXES = (".cu", ".hip")
SOURCE_SUFFIXES = (".cpp", ".cc", ".cxx", ".c", *GPU_SUFFIXES)
HEADER_SUFFIXES = (
    *(".h", ".hh", ".hp", ".hpp", ".hxx", ".h++", ".cuh", ".def"),
    *(".inc", ".inl", ".ipp", ".tcc", ".tpp", ".txx"),
)


def expand(
    root: Path, patterns: tuple[str, ...], where: str, skip: str, named: Mapping[str, Path]
) -> tuple[str, ...]:
    """The sources that match. A pattern that starts with `!` takes matches away again.

    A pattern in a `{NAME}` folder stands for its files until `named` says where that folder is.
    """
    found: set[str] = set()
    for pattern in patterns:
        positive, folder = pattern.removeprefix("!"), root
        if (in_named := named_folders.split(root, positive)) is None:
            matches = set(matching(root, positive, skip))
        elif not positive.endswith(SOURCE_SUFFIXES) and pattern == positive:
            raise ConfigError(
                f"{where}: '{pattern}' does not say which kind of source it is for",
                fix=f"end it in one of {' '.join(SOURCE_SUFFIXES)}",
            )
        elif in_named[0] in named:
            folder = named[in_named[0]]
            matches = {f"{{{in_named[0]}}}/{path}" for path in matching(folder, in_named[1])}
        else:
            matches = {positive}
        if pattern.startswith("!"):
            found -= matches
            continue
        sources = {match for match in matches if match.endswith(SOURCE_SUFFIXES)}
        if not sources:
            raise ConfigError(
                f"{where}: '{pattern}' matches no source file",
                f"looked in: {folder}, for {' '.join(SOURCE_SUFFIXES)}",
                fix="correct or remove the pattern; `dir/**/*.cpp` includes subfolders",
            )
        found |= sources
    if patterns and not found:
        raise ConfigError(f"{where}: the `!` patterns leave no source file", fix="narrow them")
    return tuple(sorted(found))


def matching(root: Path, pattern: str, skip: str | None = None) -> list[str]:
    """The files that match one pattern, whatever their suffix, less those in the folder `skip`.

    They are relative to the root, unless the pattern is absolute. Links in them stay as spelled.
    """
    limits.check_pattern(root / "pyproject.toml", pattern)
    with _within_limits():
        paths = FileTree(root).matching(pattern)
    if ".." in pattern or os.path.normpath(pattern) != pattern:
        paths = sorted({_normalized(root, path) for path in paths})
    return [path for path in paths if not path.startswith(f"{skip}/")] if skip else paths


def _normalized(root: Path, path: str) -> str:
    """Normalizes a path. After a link, `..` leads to the parent of the link's target."""
    _, step, after = f"./{path}".rpartition("/../")
    if step:
        folder = os.path.join(root, path.removesuffix(after))
        real = os.path.realpath(folder)
        if real != os.path.realpath(os.path.normpath(folder)):
            path = os.path.join(real if os.path.isabs(path) else os.path.relpath(real, root), after)
    return os.path.normpath(path)


def spelled_once(root: Path, lists: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """The lists, with one spelling for a file that they reach through several links to its folder.

    A link to a file stays a source of its own, since its suffix and the headers beside it differ.
    """
    paths = {path for paths in lists for path in paths if not named_folders.split(root, path)}
    folders = {path[: path.rfind("/") + 1] for path in paths}
    found = {folder: os.stat(os.path.join(root, folder)) for folder in folders}
    identities = {folder: (stat.st_dev, stat.st_ino) for folder, stat in found.items()}
    if len(set(identities.values())) == len(folders):
        return lists
    real = {folder: os.path.realpath(root / folder) for folder in folders}
    direct = {folder for folder in folders if real[folder] == os.path.normpath(root / folder)}
    chosen: dict[tuple[str, str], str] = {}
    spelling = {}
    for folder, name in sorted(
        ((path[: path.rfind("/") + 1], os.path.basename(path)) for path in paths),
        key=lambda item: (item[0] not in direct, item[0].count("/"), item),
    ):
        spelling[folder + name] = chosen.setdefault((real[folder], name), folder + name)
    return [tuple(sorted({spelling.get(path, path) for path in paths})) for paths in lists]


def walk(folder: Path, skip: Iterable[Path] = (), *, hidden: bool = False) -> list[str]:
    """The files below a folder, relative to it, less bytecode and environments."""
    skipped = {f"{path}/" for path in skip}

    def enters(relative: str) -> bool:
        path, name = f"{folder}/{relative}", os.path.basename(relative[:-1])
        is_wanted = name != "__pycache__" and (hidden or name[0] != ".")
        return is_wanted and path not in skipped and not is_environment(path)

    with _within_limits():
        listed = list(FileTree(folder).files(enters))
    return sorted(path + n for path, names in listed for n in names if hidden or n[0] != ".")


@contextmanager
def _within_limits() -> Iterator[None]:
    try:
        yield
    except FolderLimitError as problem:
        message, fix = problem.args
        raise ConfigError(message, fix=fix) from None
