"""Spells the paths in a setup.py's commands as pyproject.toml is to have them."""

import os
import re
from pathlib import Path

from opforge.project.globs import HEADER_SUFFIXES
from opforge.setup_py.simulation.setup_run import SetupRun
from opforge.toolchain.target import Target

_OF_THE_TOOLKIT = re.compile(r"/usr/local/cuda[^/]*(/.*)?")
_IN_A_PACKAGE = re.compile(r"(/.*-packages)/([A-Za-z_]\w*)(/.*)?")


class PathSpeller:
    def __init__(
        self, root: Path, run: SetupRun, target: Target, setup_py: str, notes: list[str]
    ) -> None:
        self._root, self._run, self._target = root, run, target
        self._setup_py, self._notes = setup_py, notes
        self.packages: dict[str, str] = {}
        """The folders of the Python packages that it has named as `{NAME}`."""

    def exists(self, path: str) -> bool:
        return self.is_file(path) or self.relative(path) in self._run.written

    def is_file(self, word: str) -> bool:
        return os.path.isfile(self._root / word)

    def if_file(self, word: str) -> str:
        return self.spelled(word) if self.is_file(word) else word

    def spelled(self, path: str) -> str:
        whole, relative = os.path.normpath(self._root / path), self.relative(path)
        if in_package := _IN_A_PACKAGE.fullmatch(whole):
            site, name, below = in_package.groups("")
            self.packages[name] = f"{site}/{name}"
            return f"{{{name}}}{below}"
        if not self._moves_with_project(path):
            self._notes.append(f"how setup.py finds {whole}: that path is now written out")
            return whole
        if relative.startswith(".."):
            self._notes.append(f"an sdist: it cannot hold {relative}, which is outside the project")
        return relative

    def searched(self, folder: str, variable: str) -> list[str]:
        """Nothing for a folder that is not needed. A user can add one through `variable`."""
        headers = (self._root / n for n in self._run.written if n.endswith(HEADER_SUFFIXES))
        whole = self._root / folder
        exists = whole.is_dir() or any(file.is_relative_to(whole) for file in headers)
        if folder.endswith("-packages/pybind11/include"):
            self._notes.append("the headers of the package pybind11: torch's own take their place")
        elif exists and not (self._is_supplied(whole) or self._was_looked_up(folder, variable)):
            return [self.spelled(folder)]
        return []

    def at_run_time(self, folder: str, library: str) -> str | None:
        """As a run path of the library that has this path in a wheel; None if it needs none."""
        if folder.startswith("$"):
            return folder
        whole = os.path.normpath(self._root / folder)
        if self._is_supplied(Path(whole)) or _IN_A_PACKAGE.fullmatch(whole):
            return None
        for member, source in self._run.files.items():
            if os.path.dirname(source) == self.relative(folder):
                return self._target.platform.run_path(*map(os.path.dirname, (library, member)))
        return None if self._was_looked_up(folder, "LDFLAGS") else whole

    def relative(self, path: str) -> str:
        return os.path.relpath(self._root / path, self._root)

    def _moves_with_project(self, path: str) -> bool:
        near = self._root if self._root.parent == Path("/") else self._root.parent
        return (self._root / path).is_relative_to(near)

    def _was_looked_up(self, folder: str, variable: str) -> bool:
        """Whether it lies outside the project, in a place that setup.py does not spell out."""
        is_spelled_out = "/".join(Path(folder).parts[1:3]) in self._setup_py
        if is_spelled_out or self._moves_with_project(folder) or _IN_A_PACKAGE.fullmatch(folder):
            return False
        self._notes.append(f"how setup.py finds {folder}: name it in {variable} when you build")
        return True

    def _is_supplied(self, folder: Path) -> bool:
        supplied = (self._target.torch.folder, self._target.python.include)
        is_below = any(map(folder.is_relative_to, supplied))
        return is_below or bool(_OF_THE_TOOLKIT.fullmatch(str(folder)))
