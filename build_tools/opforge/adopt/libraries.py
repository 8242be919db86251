"""Turns setuptools' extensions into `[tool.opforge.libraries]`."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from opforge.adopt.extension import ExtensionReader, Lists, uses_cuda
from opforge.adopt.observe import Observation
from opforge.base.versions import release_of
from opforge.project.globs import walk
from opforge.project.settings import FIRST_STABLE_TORCH
from opforge.toolchain.target import Target

_TARGET_VERSION = re.compile(
    r"(?i)(?:-D)?TORCH_TARGET_VERSION=0x([\da-f]{1,2})([\da-f]{2})0{12}[UL]*"
)
_FEWEST_FILES_FOR_A_PATTERN = 3


def convert(root: Path, seen: Observation, target: Target, notes: list[str]) -> dict[str, Any]:
    """The keys `abi`, `min-torch`, `common` and `libraries`."""
    reader = ExtensionReader(root, seen, target, notes)
    with_cuda = {item["name"]: item for item in seen.cuda.extensions} if seen.cuda else {}
    without = {name: item for name, item in with_cuda.items() if not uses_cuda(item)}
    if seen.cpu:
        listed = {item["name"]: item for item in seen.cpu.extensions}
        without = {name: item for name, item in listed.items() if not uses_cuda(item)}
        with_cuda = {name: listed[name] for name in listed.keys() - without.keys()} | with_cuda
    libraries = {}
    for name in sorted(without | with_cuda):
        cpu, cuda = without.get(name), with_cuda.get(name)
        extension = (without | with_cuda)[name]
        if cpu and cuda and not reader.can_build(cuda):
            extension = cuda = cpu
        if not reader.can_build(cpu or extension):
            continue
        table: dict[str, Any] = {}
        if not cpu or (seen.cuda and not cuda):
            table["when"] = "USE_CUDA" if cuda else "NO_CUDA"
        table["python-module"] = _module_kind(extension["file"])
        table |= (
            _either(reader.read(cpu), reader.read(cuda)) if cpu and cuda else reader.read(extension)
        )
        libraries[name.replace("/", ".")] = table
    if not any(map(uses_cuda, with_cuda.values())):
        _note_unused_kernels(root, seen, notes)
    abi = _choose_abi(list(libraries.values()))
    common = _take_shared(list(libraries.values())) if len(libraries) > 1 else {}
    return abi | {"common": _tidy(root, common), "libraries": _tidy(root, libraries)}


def _choose_abi(tables: list[dict[str, Any]]) -> dict[str, Any]:
    """Under TORCH_TARGET_VERSION torch offers only its stable headers, so no wheel need pin it."""
    found = [
        [
            match
            for item in (*table["defines"], *table["cxx-flags"], *table["cuda-flags"])
            if (match := _TARGET_VERSION.fullmatch(item))
        ]
        for table in tables
    ]
    versions = {(int(match[1], 16), int(match[2], 16)) for matches in found for match in matches}
    if not all(found) or len(versions) != 1 or min(versions) < release_of(FIRST_STABLE_TORCH):
        return {"abi": "aten"}
    for table in tables:
        for key in ("defines", "cxx-flags", "cuda-flags"):
            table[key] = [item for item in table[key] if not _TARGET_VERSION.fullmatch(item)]
        # Such code often exports its PyInit function only because nothing is hidden.
        table["cxx-flags"].insert(0, "-fvisibility=default")
    return {"abi": "stable", "min-torch": "{}.{}".format(*min(versions))}


def _note_unused_kernels(root: Path, seen: Observation, notes: list[str]) -> None:
    if seen.cuda and any(name.endswith(".cu") for name in walk(root)):
        notes.append(
            "the .cu files: setup.py built none, even with CUDA; does a variable ask for them?"
        )


def _module_kind(file: str) -> bool | str:
    tag = os.path.basename(file).removesuffix(".so").partition(".")[2]
    return {"": "untagged", "abi3": "abi3"}.get(tag, True)


def _either(cpu: Lists, cuda: Lists) -> dict[str, Any]:
    """One library that setup.py builds in two ways. A build without CUDA ignores nvcc's part."""
    shared = _take_shared([cpu, cuda])
    shared["sources"] = [p for p in cuda["sources"] if p in cpu["sources"] or p.endswith(".cu")]
    shared["cuda-flags"] += cuda["cuda-flags"]
    for own in (cpu, cuda):
        own["sources"] = [path for path in own["sources"] if path not in shared["sources"]]
        own["cuda-flags"] = []
    return shared | {"add-when": {"USE_CUDA": cuda, "NO_CUDA": cpu}}


def _take_shared(tables: Sequence[dict[str, Any]]) -> Lists:
    """Move out the defines that all have, and what all the other lists of a key begin with."""
    defines = [item for item in tables[0]["defines"] if all(item in t["defines"] for t in tables)]
    for table in tables:
        table["defines"] = [item for item in table["defines"] if item not in defines]
    shared: Lists = {"sources": [], "defines": defines}
    for key in ("include-dirs", "cxx-flags", "cuda-flags", "link-flags"):
        columns = zip(*(table[key] for table in tables), strict=False)
        shared[key] = [item[0] for item in takewhile(lambda item: len(set(item)) == 1, columns)]
        for table in tables:
            table[key] = table[key][len(shared[key]) :]
    return shared


def _tidy(root: Path, table: dict[str, Any]) -> dict[str, Any]:
    tidied = {}
    for key, value in table.items():
        if isinstance(value, dict):
            value = _tidy(root, value)
        elif key == "sources":
            value = _as_patterns(root, value)
        if value:
            tidied[key] = value
    return tidied


def _as_patterns(root: Path, sources: list[str]) -> list[str]:
    groups = defaultdict(list)
    for path in map(Path, sorted(set(sources))):
        groups[str(Path(glob.escape(str(path.parent)), f"*{path.suffix}"))].append(str(path))
    written = []
    for pattern, paths in groups.items():
        is_whole = sorted(glob.glob(pattern, root_dir=root)) == sorted(paths)
        written += [pattern] if is_whole and len(paths) >= _FEWEST_FILES_FOR_A_PATTERN else paths
    return sorted(written)
