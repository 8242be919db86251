"""Spells a command so that its object is the same in every checkout and environment."""

import os
import re

from opforge.cxx import flag_paths
from opforge.cxx.command import DEPFILE_OPTIONS, Command
from opforge.launcher.settings import LaunchSettings

PATH_MAP = "-ffile-prefix-map="

# Without it, GCC reports a system header by its real path, which hides the links that led there.
_KEEP_SPELLING = "-fno-canonical-system-headers"
SAFE_FOR_NVCC = re.compile(r"[\w./=+-]+", re.ASCII)  # it hands its options to a shell


class Spelling:
    def __init__(self, settings: LaunchSettings, folder: str) -> None:
        """The command runs in `folder`."""
        self._settings, self._folder = settings, folder
        self._way_to_root = os.path.relpath(settings.root, folder)
        self.torch = self.relative(settings.torch)

    def relative(self, path: str) -> str:
        """A path in the project or the working folder, from that folder. Others stay."""
        for top, way in ((self._folder, "."), (self._settings.root, self._way_to_root)):
            if f"{path}/".startswith(f"{top}/"):
                return (way + path.removeprefix(top)).removeprefix("./") or "."
        return path

    def command(self, command: Command) -> Command:
        """With relative paths, and without options for a depfile."""
        count, source = len(command.program), command.source
        words = flag_paths.rewrite(command.without(*DEPFILE_OPTIONS)[count:], self.relative)
        near = self.relative(source)
        near = f"./{near}" if near.startswith(("-", "@")) else near
        return Command([*command.program, *(near if word == source else word for word in words)])

    def options(self, command: Command, family: str) -> list[str]:
        """Those that make the paths in a binary relative to the project."""
        maps = [f"{self._settings.root}/=", f"{self._way_to_root}/=", f"{self._folder}=."]
        maps += [f"{self._folder}/=", f"{self.torch}/=torch/"]
        maps += [f"{self.relative(path)}/=aten/" for path in [self._settings.aten_headers] if path]
        options = [PATH_MAP + mapping for mapping in maps] + [_KEEP_SPELLING] * (family == "gcc")
        if not command.is_nvcc:
            return options
        return [f"-Xcompiler={word}" for word in options if SAFE_FOR_NVCC.fullmatch(word)]

    def portable(self, text: str) -> str:
        """For an absolute path, or a word with one: the same in every checkout."""
        for top, mark in self._marks():
            text = text.replace(f"{top}/", f"{mark}/")
        return text

    def local(self, text: str) -> str:
        """The reverse of `portable`."""
        for top, mark in self._marks():
            text = text.replace(f"{mark}/", f"{top}/")
        return text

    def _marks(self) -> list[tuple[str, str]]:
        settings = self._settings
        marks = [(settings.aten_headers, "<aten>"), (settings.torch, "<torch>")]
        marks.append((settings.torch and f"{os.path.dirname(settings.torch)}/nvidia", "<nvidia>"))
        marks += [(self._folder, "<here>"), (settings.root, "<root>")]
        return [pair for pair in marks if pair[0]]
