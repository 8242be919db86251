"""What one run of a setup.py built, or would build."""

import os
import re
from typing import Any, NamedTuple

from opforge.cxx.command import Command
from opforge.cxx.depfile import as_spelled

# Python's warnings from the project's code, and what it prints as one. setuptools has many too.
_WARNING = re.compile(
    r"(?!.*-packages/)\S.*\.py:\d+: (?!Setuptools|_)\w*Warning: (?!!!)(.+)"
    r"|\W*(?i:warning)\b\W*(?:root:)?(?!no (?:files|previously|directories)\b|\w+: )(\w.*)"
)


class CompilerCall(NamedTuple):
    """One compile or link, as setup.py made it."""

    command: Command
    folder: str
    library: dict[str, Any] | None
    """For an extension's link: its "name", its "file" in a wheel, and whether it "has_c".

    One that is "by_cmake" has no name until its wheel is made.
    """
    environ: dict[str, str]
    is_trial: bool = False
    """It is no part of an extension, so setup.py may expect it to fail."""
    sets_variables: bool = True
    """setup.py has changed the variables that it was started with."""

    @classmethod
    def of(cls, sent: dict[str, Any]) -> "CompilerCall":
        rest = {name: sent[name] for name in cls._fields[1:] if name in sent}
        return cls(Command(sent["words"]), **rest)

    def path(self, written: str) -> str:
        return as_spelled(self.folder, written)

    @property
    def inputs(self) -> list[str]:
        return [os.path.normpath(self.path(path)) for path in self.command.inputs]

    @property
    def output(self) -> str:
        return os.path.normpath(self.path(self.command.output))


class BuiltExtension(NamedTuple):
    name: str
    file: str
    compiles: list[CompilerCall]
    link: CompilerCall


class Description(NamedTuple):
    """As the driver's answer has it."""

    name: str = ""
    version: str = ""
    dependencies: tuple[str, ...] = ()
    packages: tuple[tuple[str, str], ...] = ()
    """Each top-level package or module, with where it lies."""
    extensions: tuple[dict[str, Any], ...] = ()
    """Each with its "name", its "file" in a wheel, its path "in_place", and its "sources"."""
    calls: tuple[dict[str, Any], ...] = ()
    jobs: str = ""
    """MAX_JOBS, as setup.py has left it."""
    warnings: tuple[str, ...] = ()
    """Those that it printed."""

    @classmethod
    def of(cls, answer: dict[str, Any]) -> "Description":
        return cls(**{name: answer[name] for name in cls._fields if name in answer})

    def built(self) -> list[BuiltExtension]:
        """Those that setuptools has linked. Two of them may compile to the same path in turn."""
        objects: dict[str, CompilerCall] = {}
        found = {}
        calls = [*map(CompilerCall.of, self.calls)]
        linked = {path for call in calls if not call.command.source for path in call.inputs}
        for call in calls:
            if call.command.source:
                objects[call.output] = call
            elif call.library:
                compiles = [objects[path] for path in call.inputs if path in objects]
                # Objects that no link names have gone into archives.
                if "by_cmake" in call.library and any(
                    p.endswith(".a") for p in call.command.inputs
                ):
                    compiles += [c for path, c in objects.items() if path not in linked]
                name, file = call.library["name"], call.library["file"]
                found[name or file] = BuiltExtension(name, file, compiles, call)
        return [*found.values()]


def warnings_in(output: list[str], builder: str) -> list[str]:
    matches = filter(None, map(_WARNING.fullmatch, output))
    return [*dict.fromkeys(f"{builder}: {match[1] or match[2]}" for match in matches)]
