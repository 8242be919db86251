"""Checks that the wheel runs under each torch that its metadata lets an installer pick."""

from collections.abc import Iterator, Sequence
from itertools import chain

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version
from torch_abi_audit import BASELINE_VERSION
from torch_abi_audit.demangle import demangle_symbol
from torch_abi_audit.torch_abi import classify_symbol
from torch_abi_audit.torch_versions import stable_shim_versions

from opforge.binary.model import Binary, Symbols
from opforge.verify.wheel import UnpackedWheel


class TorchUse:
    """The symbols that a wheel takes from torch, and the versions of torch that it admits."""

    def __init__(self, wheel: UnpackedWheel, symbols: dict[Binary, Symbols]) -> None:
        self._unstable: dict[str, list[str]] = {}
        self._shims: dict[str, list[str]] = {}
        for binary, own in symbols.items():
            outside = own.imports.difference(*(other.exports for other in symbols.values()))
            names = sorted(map(demangle_symbol, outside))
            self._unstable[binary.member] = [n for n in names if classify_symbol(n) == "unstable"]
            self._shims[binary.member] = [n for n in names if classify_symbol(n) == "stable_shim"]
        self._record = wheel.record
        self._claims_stable = wheel.record is not None and not wheel.record.abi.uses_aten
        self._uses_aten = not self._claims_stable and any(self._unstable.values())
        self._introduced = {name: version[:2] for name, version in stable_shim_versions().items()}
        on_torch = (r for r in wheel.binaries.requirements if r.name.lower() == "torch")
        clauses = [str(r.specifier) for r in on_torch if "extra" not in str(r.marker)]
        specifier = SpecifierSet(",".join(clauses))
        self._requires = f"torch{specifier}" if clauses else "no torch"
        self._releases = _admitted(specifier) if clauses else []

    def unjudged(self) -> Iterator[tuple[str, str]]:
        """The checks that do not apply or cannot tell, each with the reason."""
        if self._uses_aten or (self._record and not self._claims_stable):
            yield "stable-abi", "the wheel is for the ATen ABI"
        if not self._uses_aten:
            yield "torch-pin", "the wheel is stable, or uses nothing of ATen"
        unknown = sorted({*chain(*self._shims.values())} - self._introduced.keys())
        if unknown and not self._uses_aten:
            yield "stable-abi", f"torch-abi-audit is too old to know {_some(unknown)}"

    def stable_abi(self) -> Iterator[str]:
        if self._uses_aten:
            return
        claims, introduced = self._releases[:1], self._introduced
        if self._record and self._record.min_torch:
            claims.append(Version(self._record.min_torch).release[:2])
        oldest = min(claims, default=BASELINE_VERSION[:2])
        last_known = max(introduced.values())
        for member, shims in self._shims.items():
            if unstable := self._unstable[member]:
                yield f"{member} is declared stable but uses {_some(unstable)}"
            if unknown := [n for n in shims if n not in introduced and oldest <= last_known]:
                yield f"{member} uses {_some(unknown)}, not in torch {_text(last_known)}"
            if (needs := max((introduced.get(n, oldest) for n in shims), default=oldest)) > oldest:
                newest = [name for name in shims if introduced.get(name) == needs]
                yield (
                    f"{member} uses {_some(newest)} of torch {_text(needs)}, "
                    f"but the wheel admits torch {_text(oldest)}"
                )

    def pin(self) -> Iterator[str]:
        for member, unstable in self._unstable.items():
            if unstable and not self._claims_stable and len(self._releases) != 1:
                yield f"{member} uses {_some(unstable)}, but the wheel requires {self._requires}"


def _admitted(specifier: SpecifierSet) -> list[tuple[int, ...]]:
    """The minor releases, past and future, of which `specifier` admits some version."""
    candidates = [
        Version(f"{major}.{minor}.{patch}")
        for major in (1, 2, 3)
        for minor in range(50)
        for patch in (0, 99)
    ]
    for clause in specifier:
        try:
            candidates.append(Version(clause.version.removesuffix(".*")))
        except InvalidVersion:
            continue
    return sorted({(v.major, v.minor) for v in specifier.filter(candidates, prereleases=True)})


def _text(release: tuple[int, ...]) -> str:
    return ".".join(map(str, release))


def _some(symbols: Sequence[str]) -> str:
    first = symbols[0].partition("(")[0]
    return first if len(symbols) == 1 else f"{first} and {len(symbols) - 1} more"
