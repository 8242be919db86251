"""Works out, for one of torch's large headers, what leaving out its slow parts would hide."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from opforge.launcher.headers import declarations
from opforge.launcher.headers.preprocessed import Preprocessed, words_in

EXTENSION, ALL, SCRIPT = UMBRELLAS = ("torch/extension.h", "torch/all.h", "torch/script.h")
"""They do nothing but include their parts."""
OPERATOR_LISTS = ("ATen/Functions.h", "ATen/NativeFunctions.h")

_MODULES = ("torch/nn.h", "torch/data.h", "torch/optim.h", "torch/serialize.h", "torch/jit.h")
_SERIALIZATION = ("torch/csrc/jit/serialization/import.h", "torch/csrc/jit/serialization/pickle.h")
_LEANEST_FIRST = ((*_MODULES, *_SERIALIZATION, "torch/python.h"), _MODULES)
_OPERATOR_HEADER = "ATen/ops/"
_USE_OF_AN_OPERATOR = re.compile(r"\b(?:at|torch|native|symint)::(?:symint::|native::)?(\w+)")
_MOST_HEADERS_PER_OPERATOR = 20


class Reduction(NamedTuple):
    dropped: list[str]
    """The parts that an umbrella no longer includes."""
    added: dict[str, list[str]]
    """For each umbrella, the headers of other libraries which those parts would have brought."""
    hidden_macros: list[str]
    identifiers_reaching: list[str]
    """Code that takes one of these, or names one of the macros, needs the parts."""


class OperatorHeaders(NamedTuple):
    """ATen declares each operator in a header of its own. Together they are half of its text."""

    by_name: dict[str, list[str]]
    used_by_torch: list[str]
    added: dict[str, list[str]]
    """For each list of them, the other headers that they bring."""


def reductions(full: Preprocessed, header: str) -> list[Reduction | None]:
    """The leanest comes first. None stands for one that would change what stays."""
    return [_reduction(full, header, dropped) for dropped in _LEANEST_FIRST if header in UMBRELLAS]


def _reduction(full: Preprocessed, header: str, dropped: Collection[str]) -> Reduction | None:
    umbrellas = {name: full.path_of[name] for name in UMBRELLAS if name in full.path_of}
    cut = {(path, name) for path in umbrellas.values() for name in dropped}
    kept = full.reached_from([umbrellas[header]], cut)
    omitted = [path for path in full.text if full.is_torchs(path) and path not in kept]
    macros = {name for path in omitted for name in full.macros[path]}
    if not macros.isdisjoint(full.tested_in(filter(full.is_torchs, kept))):
        return None
    added = {}
    for name, path in (item for item in umbrellas.items() if item[1] in kept):
        parts = [target for written, target in full.includes[path] if written in dropped]
        behind = full.reached_from(parts, set()).intersection(omitted)
        added[name] = _others(full, behind, kept)
    staying = [path for path in kept if full.is_torchs(path) and _OPERATOR_HEADER not in path]
    names = words_in("\n".join(full.text[path] for path in full.text.keys() - omitted))
    ways = declarations.identifiers_reaching(
        full.statements(omitted), full.statements(staying), names
    )
    return Reduction([*dropped], added, sorted(macros), sorted(ways))


def _others(full: Preprocessed, files: Collection[str], kept: Collection[str]) -> list[str]:
    """What these files include of the standard library and of Python, in their order."""
    pairs = (pair for path in full.text if path in files for pair in full.includes[path])
    wanted = (name for name, path in pairs if not full.is_torchs(path) and path not in kept)
    return [*dict.fromkeys(wanted)]


def operator_headers(full: Preprocessed) -> OperatorHeaders:
    lists = {name: full.path_of[name] for name in OPERATOR_LISTS if name in full.path_of}
    by_name, added = defaultdict(list), {}
    for name, path in lists.items():
        listed = [pair for pair in full.includes[path] if pair[0].startswith(_OPERATOR_HEADER)]
        for written, header in listed:
            for declared in set(re.findall(r"(\w+)(?:\(| :)", full.text.get(header, ""))):
                by_name[declared].append(written)
        inner = [header for _, header in listed]
        inner += [path for header in inner for _, path in full.includes[header]]
        brought = (
            written
            for header in dict.fromkeys(inner)
            if _OPERATOR_HEADER in header
            for written, _ in full.includes[header]
        )
        added[name] = [w for w in dict.fromkeys(brought) if not w.startswith(_OPERATOR_HEADER)]
    # Names such as `call` are those of members.
    named = {n: found for n, found in by_name.items() if len(found) <= _MOST_HEADERS_PER_OPERATOR}
    others = (
        t for path, t in full.text.items() if full.is_torchs(path) and _OPERATOR_HEADER not in path
    )
    used = set(_USE_OF_AN_OPERATOR.findall("\n".join(others)))
    return OperatorHeaders(named, sorted(used & named.keys()), added)
