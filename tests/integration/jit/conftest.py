import textwrap

import pytest

from harness import REPOSITORY, run

START = """
import sys
sys.path.append({!r})  # opforge's dependencies
import torch
from opforge import jit
"""


class Program:
    """Runs scripts in the target's Python, which sees this opforge."""

    def __init__(self, folder, python):
        import yaml

        self.folder, self.python = folder, python
        self._start = START.format(yaml.__path__[0].removesuffix("/yaml"))
        self.variables = {
            "PYTHONPATH": str(REPOSITORY / "build_tools"),
            "TORCH_EXTENSIONS_DIR": str(folder / "extensions"),
        }

    def command(self, script):
        (self.folder / "script.py").write_text(self._start + textwrap.dedent(script))
        return [str(self.python), str(self.folder / "script.py")]

    def run(self, script, expect=0, **env):
        return run(
            *self.command(script),
            cwd=self.folder,
            expect=expect,
            timeout=300,
            **self.variables | env,
        )


@pytest.fixture
def program(tmp_path, target):
    return Program(tmp_path, target)
