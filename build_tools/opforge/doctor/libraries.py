"""Judges each library of a package. The dynamic loader names one fault, and this finds the rest."""

import os
import re
import signal
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from opforge.base import process
from opforge.doctor.copies import PackageCopy
from opforge.doctor.interpreter import Crash, ImportTrial
from opforge.doctor.report import Finding
from opforge.runtime import binaries, causes
from opforge.runtime.causes import Cause
from opforge.runtime.installation import Installation
from opforge.toolchain import accelerators

_FOR_A_GPU = ("torch-lacks-gpu", "no-driver")
_OF_THE_INSTALL = ("missing-file", "damaged-library")
_NUMBERS = re.compile(r"\d+(?=[^/]*$)")


def worth_loading(copy: PackageCopy) -> list[Path]:
    """Chooses the libraries to load alone. A helper is tried through the one that needs it."""
    needed = {os.path.basename(name) for name in copy.needed}
    declared = {(copy.root / i["file"]).resolve() for i in copy.install.record.get("libraries", ())}
    return [
        path
        for path in copy.libraries
        if path in declared or not (path.name in needed or path.parent.name.endswith(".libs"))
        if causes.of_file(path, copy.install) is None
    ]


def of_crash(crash: Crash, install: Installation) -> Cause:
    found = f"it was loading {crash.library}" if crash.library else ""
    if crash.status == -signal.SIGILL:
        problem = f"it {crash}: it uses instructions that this processor lacks"
        return Cause(
            "other-instructions", problem, found, install.another_build("for this processor")
        )
    if crash.is_hang and "/subprocess.py" in crash.output:
        fix = "import it once yourself and let that finish, as it may compile; then run this again"
        return Cause("hang", f"it {crash}: it waits for a program that it started", found, fix)
    if crash.is_hang:
        fix = "see where it waits; if that is for a compiler's lock file, remove the file"
        return Cause("hang", f"it {crash}", found, fix)
    if "Only a single TORCH_LIBRARY" in crash.output:
        fix = "two libraries define the same operators; remove the older one, or its package"
        return Cause("crash", f"it {crash}", found, fix)
    wanted = f"for torch {install.torch.version}" if install.torch else "for this machine"
    fix = f"{install.another_build(wanted)}; if that fails too, tell its maintainers"
    return Cause("crash", f"it {crash}", found, fix)


class LibraryCheck:
    def __init__(self, copy: PackageCopy, trial: ImportTrial) -> None:
        self._copy, self._install, self._trial = copy, copy.install, trial
        self.loaded = [path for path in copy.libraries if self._outcome(path) is None]
        """Those that the import brought into the process."""

    def findings(self) -> Iterator[Finding]:
        attempts = self._trial.attempts
        for library in sorted(self._copy.libraries, key=lambda path: str(path) not in attempts):
            if library not in self.loaded and not self._has_alternative(library):
                yield from self._findings_of(library)

    def _findings_of(self, library: Path) -> Iterator[Finding]:
        name, was_wanted = self._copy.name_of(library), str(library) in self._trial.attempts
        # The import chose other libraries, so this one may be for a feature that few use.
        is_spare = not was_wanted and bool(self.loaded or self._failed_first)
        absent: list[Finding] = []
        for cause, error in self._causes(library):
            if cause.kind in _FOR_A_GPU and self._can_do_without(library, was_wanted):
                continue
            if cause.kind == "crash" and self.loaded:
                continue  # it may define the operators of one that is loaded
            finding = Finding.of(
                name, cause, error=error, libraries=(name,), missing=_missing(error)
            )
            if is_spare and cause.kind == "missing-library":
                absent.append(finding)
            else:
                counts = not is_spare or bool(self._failed_first) or cause.kind in _OF_THE_INSTALL
                yield replace(finding, is_fault=counts)
        if absent:
            names = tuple(dict.fromkeys(name for item in absent for name in item.missing))
            yield replace(absent[0], is_fault=False, missing=names)

    @cached_property
    def _failed_first(self) -> list[Path]:
        """Those at which the import failed, so that it never came to the others."""
        tried = (path for path in self._copy.libraries if self._trial.attempts.get(str(path)))
        return [*tried] if self._trial.failure else []

    def _outcome(self, library: Path) -> str | Crash | None:
        """None if the import loaded it, and empty if it loads or was not tried."""
        trial, path = self._trial, str(library)
        if trial.attempts.get(path):
            return trial.attempts[path]
        return (
            None
            if path in trial.attempts or path in trial.in_use
            else trial.loaded_alone.get(path, "")
        )

    def _has_alternative(self, library: Path) -> bool:
        """Whether another library serves in its place, as for another system or version."""
        if binaries.is_for_windows(library) and str(library) not in self._trial.attempts:
            return not self._trial.failure or not all(
                map(binaries.is_for_windows, self._copy.libraries)
            )
        if self._trial.failure:
            used = [path for path in self._copy.libraries if str(path) in self._trial.attempts]
            return library not in used and _stem(library) in map(_stem, used)
        families = {_NUMBERS.sub("", _stem(path)) for path in self.loaded}
        return _NUMBERS.sub("", _stem(library)) in families

    def _can_do_without(self, library: Path, was_wanted: bool) -> bool:
        """Whether it is GPU code that the package loads only where it can run."""
        for item in self._install.record.get("libraries", ()):
            if (self._copy.root / item["file"]).resolve() == library:
                return any(value for key, value in item.items() if key.endswith("_only"))
        return bool(self.loaded) and not (was_wanted and self._trial.failure)

    def _causes(self, library: Path) -> Iterator[tuple[Cause, str]]:
        outcome = self._outcome(library)
        is_text = library.is_file() and not binaries.processor(library)  # such as a linker script
        if cause := causes.of_file(library, self._install):
            if outcome or not (is_text and self.loaded):
                yield cause, outcome if isinstance(outcome, str) else ""
        elif isinstance(outcome, Crash):
            yield of_crash(outcome, self._install), ""
        elif outcome and not self._is_torch_broken:
            found = [(causes.of_error(e, self._install), e) for e in self._errors(library, outcome)]
            lacks_torch = any(cause.kind in ("no-torch", "torch-lacks-gpu") for cause, _ in found)
            for cause, error in found:
                if not (
                    lacks_torch and cause.kind == "missing-library" and _comes_with_torch(error)
                ):
                    yield cause, error

    @property
    def _is_torch_broken(self) -> bool:
        return bool(self._install.torch and self._trial.torch_failure)

    def _errors(self, library: Path, first: str) -> list[str]:
        """Lists all its load errors through ldd, which searches where the process has loaded."""
        errors, loaded = [first], [Path(path) for path in self._trial.in_use]
        if str(library) not in self._trial.attempts:
            # The package may load its helpers before it, though no run path leads to them.
            helpers = [path for path in self._copy.libraries if path.exists()]
            loaded += helpers
            errors *= first.partition(":")[0] not in (path.name for path in helpers)
        environ = self._copy.python.environ
        if not (ldd := process.which("ldd", environ)):
            return errors
        folders = dict.fromkeys(str(path.parent) for path in loaded)
        search = ":".join(filter(None, [environ.get("LD_LIBRARY_PATH"), *folders]))
        env = {**environ, "LD_LIBRARY_PATH": search, "LC_ALL": "C"}
        result = process.attempt([ldd, "-r", library], env=env)
        lines = (result.stdout + result.stderr).splitlines()
        missing = [line.split()[0] for line in lines if line.endswith("=> not found")]
        errors += [f"{name}: cannot open shared object file" for name in missing]
        errors += [line for line in lines if causes.MISSING_VERSION.search(line)]
        for symbol in re.findall(r"(?m)^undefined symbol: ([^\s,]+)\t", "\n".join(lines)):
            if not self._may_be_in(missing, symbol) and symbol.encode() not in self._names_in_use:
                errors.append(f"undefined symbol: {symbol}")
        return _with_newest_versions(errors)

    def _may_be_in(self, missing: list[str], symbol: str) -> bool:
        if not causes.is_of_torch(symbol):
            return bool(missing)
        # Under a torch that it rules out, a function that is not for GPUs is gone for that reason.
        is_for_gpus = any(item.torch_version_name in symbol.lower() for item in accelerators.ALL)
        is_gone = self._install.rules_out_torch and not is_for_gpus
        return any(map(causes.TORCH_LIBRARY.fullmatch, missing)) and not is_gone

    @cached_property
    def _names_in_use(self) -> set[bytes]:
        """The symbols in the process. Python's own are among them, which ldd does not see."""
        tables = (binaries.names(Path(path)) for path in self._trial.in_use)
        return {name for table in tables for name in table.split(b"\0")}


def _comes_with_torch(error: str) -> bool:
    patterns = (pattern for item in accelerators.ALL for pattern in item.runtime_libraries)
    return any(fnmatchcase(error.partition(":")[0], pattern) for pattern in patterns)


def _with_newest_versions(errors: list[str]) -> list[str]:
    """Keeps only the newest missing version of each family, as GLIBC_2.39 over GLIBC_2.38."""
    versions = {e: match[2] for e in errors if (match := causes.MISSING_VERSION.search(e))}
    in_order = sorted(versions, key=lambda e: [*map(int, re.findall(r"\d+", versions[e]))])
    # libstdc++ has two families of versions, and GLIBCXX has the higher numbers.
    newest = {versions[e].partition("_")[0].replace("CXXABI", "GLIBCXX"): e for e in in_order}
    return [error for error in errors if error not in versions or error in newest.values()]


def _missing(error: str) -> tuple[str, ...]:
    match = causes.MISSING_LIBRARY.search(error) or causes.MISSING_SYMBOL.search(error)
    return (binaries.demangled(match[1]),) if match else ()


def _stem(library: Path) -> str:
    return str(library.with_name(library.name.partition(".")[0]))
