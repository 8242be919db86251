"""What a build tells the launcher, and where the launcher leaves its records."""

import json
import shlex
from pathlib import Path
from typing import NamedTuple

from opforge.base import files, process
from opforge.base.context import Environ
from opforge.inputs import state

LAUNCHER = "launcher.sh"
"""In the build folder. Every compile is `sh launcher.sh COMMAND...`."""
COLOUR = "OPFORGE_COLOUR"
"""If this variable is set, messages have colour. It is no setting, so it makes nothing stale."""
STARTED = "OPFORGE_STARTED"
"""If set, it names a file in which the launcher lists each output that it begins."""
ONLY_LINK = "--only-link"
"""Before a link command of which the caller keeps the record."""
SUPPORT_ENDING = "-aten-support.o"
"""A link makes the object with this ending, and never finds it edited."""
COMPILER_VARIABLES = (
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_RUN_PATH"),
    *("COMPILER_PATH", "GCC_EXEC_PREFIX", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS", "NVCC_CCBIN"),
    *("HIPCC_COMPILE_FLAGS_APPEND", "HIP_PLATFORM", "HIP_PATH", "HIP_CLANG_PATH", "ROCM_PATH"),
)
"""They change what a compiler makes, and show in no command."""

Outcome = tuple[int, str, list[str]]
"""Of a compile: the exit status, the messages, and the files that were read."""

_ONLY_LINKED = (".o", ".a", ".so", ".dll")
_DECLARED = {False: "(the declared inputs)", True: "(the declared inputs of links)"}


class LaunchSettings(NamedTuple):
    folder: str
    """The build folder. It holds the records and compile_commands.json."""
    root: str
    torch: str
    """The folder with torch's include/ and lib/, as commands spell it."""
    cache_program: str
    header_savings: list[str]
    """Which of "lean" and "precompiled" torch's headers may be."""
    declared_inputs: list[str]
    aten_headers: str = ""
    """Under the stable ABI, the folder that offers ATen's spelling, as commands spell it."""
    replaces_aten: bool = False
    """Whether the sources were written for ATen itself."""
    python_headers: str = ""

    @classmethod
    def load(cls, file: str) -> "LaunchSettings":
        return cls(*json.loads(Path(file).read_bytes()))

    def save(self) -> None:
        """With the script that starts the launcher, so that no command names opforge's path."""
        python, _, *module = process.tool_module("opforge.launcher.main")
        # Without site-packages, Python starts sooner.
        start = shlex.join([python, "-I", "-S", *module, f"{self.folder}/launcher.json"])
        files.write_if_changed(Path(self.folder, LAUNCHER), f'exec {start} "$@"\n')
        files.write_if_changed(Path(self.folder, "launcher.json"), json.dumps(self))

    @property
    def records(self) -> Path:
        return Path(self.folder, "records")

    def record_file(self, output: str) -> Path:
        """`output` is absolute."""
        return self.records / state.fingerprint(output)

    def environ_for_records(self, environ: Environ) -> dict[str, str]:
        """The lists of declared inputs count as variables, so that a new file among them shows."""
        lists = {name: "\0".join(self._declared(is_link)) for is_link, name in _DECLARED.items()}
        return {**environ, **lists}

    def declared_rows(self, *, is_link: bool) -> list[state.Row]:
        listed = state.describe(state.VARIABLE, _DECLARED[is_link], self.environ_for_records({}))
        return [listed, *(state.describe(state.CONTENT, p) for p in self._declared(is_link))]

    def _declared(self, is_link: bool) -> list[str]:
        return [p for p in self.declared_inputs if is_link or not p.endswith(_ONLY_LINKED)]
