"""Turns a setup.py's extensions into `[tool.opforge.libraries]`."""

import glob
import os
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from opforge.adopt import conditions
from opforge.adopt.extension import KEYS, Lists, Words
from opforge.adopt.observation import Extensions, Observation, Toggle
from opforge.base.versions import release_of
from opforge.plan.abi import targeted_torch
from opforge.project.settings import FIRST_STABLE_TORCH
from opforge.setup_py.simulation.world import WorldKind

_FEWEST_FILES_FOR_A_PATTERN = 3


def convert(root: Path, seen: Observation, notes: list[str]) -> dict[str, Any]:
    """The keys of [tool.opforge] that say what is compiled."""
    toggles = conditions.usable_toggles(seen, notes)
    with_cuda, listed = _extensions(seen, "cuda", toggles), _extensions(seen, "cpu", toggles)
    candidates = listed if seen.machines("cpu") else with_cuda
    without = {name: item for name, item in candidates.items() if not item.uses_cuda}
    with_cuda = {name: listed[name] for name in listed.keys() - without.keys()} | with_cuda
    libraries: dict[str, dict[str, Any]] = {}
    for name, extension in sorted((without | with_cuda).items()):
        cpu, cuda = without.get(name), with_cuda.get(name)
        if cpu and cuda and not cuda.lists:
            extension = cuda = cpu
        if not (cpu or extension).lists:
            continue
        when = conditions.of_library(name, seen, toggles)
        if not cpu or (seen.machines("cuda") and not cuda):
            when.insert(0, "USE_CUDA" if cuda else "NO_CUDA")
        forms = {k: dict(e.lists) for k, e in zip(conditions.KINDS, (cpu, cuda), strict=True) if e}
        additions = conditions.additions(name, forms, seen, toggles)
        lists: dict[str, Any] = _either(*forms.values()) if cpu and cuda else forms.popitem()[1]
        tag = os.path.basename(extension.file).removesuffix(".so").partition(".")[2]
        libraries[name] = {
            "when": when[0] if len(when) == 1 else when,
            "python-module": {"": "untagged", "abi3": "abi3"}.get(tag, True),
            "cuda-archs": conditions.architectures(name, seen, notes),
            **lists,
            "add-when": lists.get("add-when", {}) | additions,
        }
    abi = _choose_abi(list(libraries.values()))
    common = _take_shared(list(libraries.values())) if len(libraries) > 1 else {}
    libraries, used = _as_written(root, libraries), set[str]()
    for table in libraries.values():
        stated = table.get("when", [])
        used |= {*([stated] if isinstance(stated, str) else stated), *table.get("add-when", ())}
    return abi | {
        "libraries-optional": not all(e for world, e in seen.built.items() if world.kind != "rocm"),
        "flags": conditions.declarations(toggles, used),
        "common": _as_written(root, common),
        "libraries": libraries,
    }


def _extensions(seen: Observation, kind: WorldKind, toggles: list[Toggle]) -> Extensions:
    """Each as it is in the first world of this kind that has it."""
    runs = [*seen.machines(kind).values(), *(seen.usual(kind, toggle) or {} for toggle in toggles)]
    return {name: item for found in reversed(runs) for name, item in found.items()}


def _target_set_by(words: Words) -> tuple[int, int] | None:
    """None for an option that sets other things too, since it has to stay."""
    text = "".join(words)
    is_alone = text.removeprefix("-D").startswith("TORCH_TARGET_VERSION=") and " " not in text
    return targeted_torch(text) if is_alone else None


def _choose_abi(tables: list[dict[str, Any]]) -> dict[str, Any]:
    """Under TORCH_TARGET_VERSION torch offers only its stable headers, so no wheel need pin it."""
    found = [{*map(_target_set_by, (w for k in KEYS for w in t[k]))} - {None} for t in tables]
    versions = {version for its_own in found for version in its_own if version}
    if not all(found) or len(versions) != 1 or min(versions) < release_of(FIRST_STABLE_TORCH):
        return {"abi": "aten"}
    for table in tables:
        table |= {key: [w for w in table[key] if not _target_set_by(w)] for key in KEYS}
        # Such code often exports its PyInit function only because nothing is hidden.
        table["cxx-flags"].insert(0, ("-fvisibility=default",))
        if any(path.endswith(".cu") for (path,) in table["sources"]):
            table["cuda-flags"].insert(0, ("--expt-relaxed-constexpr",))  # supplied only with ATen
    return {"abi": "stable", "min-torch": "{}.{}".format(*min(versions))}


def _either(cpu: Lists, cuda: Lists) -> dict[str, Any]:
    """One library that setup.py builds in two ways. A build without CUDA ignores nvcc's part."""
    shared = _take_shared([cpu, cuda])
    shared["sources"] = [p for p in cuda["sources"] if p in cpu["sources"] or p[0].endswith(".cu")]
    shared["cuda-flags"] += cuda["cuda-flags"]
    for own in (cpu, cuda):
        own["sources"] = [path for path in own["sources"] if path not in shared["sources"]]
        own["cuda-flags"] = []
    return shared | {"add-when": {"USE_CUDA": cuda, "NO_CUDA": cpu}}


def _take_shared(tables: Sequence[dict[str, Any]]) -> Lists:
    """Moves out the defines that all have, and what all the other lists of a key begin with."""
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


def _as_written(root: Path, table: dict[str, Any]) -> dict[str, Any]:
    """With plain lists of words, and without what is empty."""
    written = {}
    for key, value in table.items():
        if isinstance(value, dict):
            value = _as_written(root, value)
        elif key in KEYS:
            value = [word for words in value for word in words]
            value = _as_patterns(root, value) if key == "sources" else value
        if value:
            written[key] = value
    return written


def _as_patterns(root: Path, sources: list[str]) -> list[str]:
    groups = defaultdict(list)
    for path in map(Path, sorted(set(sources))):
        groups[str(Path(glob.escape(str(path.parent)), f"*{path.suffix}"))].append(str(path))
    written = []
    for pattern, paths in groups.items():
        is_whole = sorted(glob.glob(pattern, root_dir=root)) == sorted(paths)
        written += [pattern] if is_whole and len(paths) >= _FEWEST_FILES_FOR_A_PATTERN else paths
    return sorted(written)
