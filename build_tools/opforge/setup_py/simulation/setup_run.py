"""What a setup.py would build and ship in one world."""

import filecmp
import os
from dataclasses import dataclass, field
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any

from packaging.metadata import parse_email

from opforge.project.globs import HEADER_SUFFIXES, walk
from opforge.setup_py.description import Description


@dataclass(frozen=True)
class SetupRun:
    """Its paths are those of the project, and not of the copy."""

    description: Description
    sources: dict[str, list[str]]
    """Those that it lists for each extension, whether or not they have commands."""
    metadata: dict[str, Any]
    """As `packaging` names the fields, and "entry_points"."""
    files: dict[str, str]
    """Each file of its wheel but the libraries, to its source."""
    made: list[str]
    """The files of its wheel, and the headers, that its own commands write in the build folder."""
    written: dict[str, bytes]
    """The files that it made or changed in the project."""
    notes: list[str]
    """What it does that no command or file shows."""
    usual_options: list[str]
    """Those that Python gives to every compile and link."""
    limited_api: str | None
    states_version: bool
    """It passes `version` or `use_scm_version`."""
    scm_options: dict[str, Any] | None
    """`use_scm_version`, if [tool.setuptools_scm] can say the same."""
    variables: set[str] = field(compare=False)
    """Those that the project's own code read."""

    def uses_cuda(self, name: str) -> bool:
        """BuildExtension also compiles the kernels of a CppExtension."""
        links = (call for call in self.description.calls if call["library"])
        own = (call["words"] for call in links if call["library"]["name"] == name)
        has_kernels = any(path.endswith(".cu") for path in self.sources[name])
        return has_kernels or any("-lcudart" in words for words in own)


@dataclass(frozen=True)
class SetupFailure:
    output: list[str]
    variables: set[str] = field(compare=False)


def metadata_in(egg_info: Path) -> dict[str, Any]:
    found = PathDistribution(egg_info)
    fields, _ = parse_email(found.read_text("PKG-INFO") or "")
    points = [(point.group, point.name, point.value) for point in found.entry_points]
    stated = {key: value for key, value in fields.items() if value != "UNKNOWN"}
    return stated | {"requires_dist": found.requires or [], "entry_points": points}


def made_in(work: Path, build_lib: str, copies: dict[str, str], root: Path) -> list[str]:
    """`copies` has the source in `root` of each file that setuptools itself puts in `build_lib`."""
    found = []
    for path in (str(work / name) for name in walk(work, [work / "outside"], hidden=True)):
        source = root / copies.get(path, "")
        if path.startswith(f"{build_lib}/"):
            is_copy = source.is_symlink() or (source.is_file() and filecmp.cmp(path, source))
            found += [] if is_copy else [os.path.relpath(path, build_lib)]
        elif path.endswith(HEADER_SUFFIXES):
            found.append(f"build/{os.path.relpath(path, work)}")
    return found
