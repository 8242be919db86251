"""Makes setuptools build as in a fresh checkout, whatever earlier builds have left in the tree."""

from __future__ import annotations

import importlib
import os
import sys
from functools import partial
from typing import Any

from opforge.inputs import state
from opforge.inputs.watcher import Watcher
from opforge.setup_py.driver.interception import wrap

# For each command, its options that name a folder to build in.
_FOLDERS = {
    "build": ("build_lib", "build_temp", "build_scripts"),
    "build_ext": ("build_lib", "build_temp"),
    "bdist": ("bdist_base",),
}


class CleanSlate:
    def __init__(self, request: dict[str, Any], watcher: Watcher, answer: dict[str, Any]) -> None:
        self._request, self._watcher, self._answer = request, watcher, answer
        self._root = os.getcwd()
        answer.update(used=[*request["set_aside"]], occupied=[])

    def install(self) -> None:
        for name in _FOLDERS:
            command = getattr(importlib.import_module(f"distutils.command.{name}"), name)
            wrap(command, "finalize_options", partial(self._finalize, _FOLDERS[name]))
        build_py = importlib.import_module("setuptools.command.build_py").build_py
        wrap(build_py, "find_package_modules", self._without_placed)
        wrap(build_py, "find_data_files", self._without_placed)
        wrap(os.path, "getmtime", self._time_of_change)
        # Only in an sdist is the list of files more than a leftover.
        if not os.path.exists("PKG-INFO"):
            maker = importlib.import_module("setuptools.command.egg_info").manifest_maker
            maker.read_manifest = lambda _: None

    def _finalize(self, options: tuple[str, ...], original: Any, command: Any) -> None:
        """A folder that holds something is for opforge to set aside, before another run."""
        original(command)
        used, occupied = self._answer["used"], self._answer["occupied"]
        with self._watcher.paused():
            for path in (os.path.abspath(getattr(command, option)) for option in options):
                is_known = any(f"{path}/".startswith(f"{folder}/") for folder in used)
                if not is_known and self._is_only_built_in(path, command.distribution):
                    (occupied if os.path.exists(path) and os.listdir(path) else used).append(path)
        if occupied:
            sys.exit(f"it builds in {occupied[0]}, which is not empty")

    def _is_only_built_in(self, folder: str, distribution: Any) -> bool:
        """Some projects build straight into their sources."""
        places = [".", *(distribution.package_dir or {}).values()]
        places += [name.replace(".", "/") for name in distribution.packages or ()]
        places += [path for item in distribution.ext_modules or () for path in item.sources]
        sources = (os.path.abspath(path) for path in places if os.path.exists(path))
        is_inside = folder.startswith(f"{self._root}/")
        return is_inside and not any(f"{path}/".startswith(f"{folder}/") for path in sources)

    def _without_placed(self, original: Any, *arguments: Any) -> list[Any]:
        """Leaves out what opforge has put into the tree, unless this run has made it anew."""

        def is_placed(item: Any) -> bool:
            path = os.path.abspath(item[-1] if isinstance(item, tuple) else item)
            placed = self._request["placed"]
            with self._watcher.paused():
                return path in placed and placed[path] == state.signature(path)

        return [item for item in original(*arguments) if not is_placed(item)]

    def _time_of_change(self, original: Any, path: Any) -> float:
        """Cython compares times, and would miss a file that came back with an old one."""
        modified = float(original(path))
        with self._watcher.paused():
            changed = os.path.getctime(path)
        return max(modified, changed) if 0 < self._request["last_run"] < changed else modified
