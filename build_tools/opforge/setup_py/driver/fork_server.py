"""Runs a setup.py once for each line of JSON on its input, and imports torch only once for all.

It answers with an empty line when a run has ended.
"""

from __future__ import annotations

import atexit
import importlib
import json
import os
import sys
from contextlib import suppress

from opforge.setup_py.driver.simulated import SimulatedDriver

_COMMANDS = ("build", "build_clib", "build_ext", "build_py", "egg_info", "bdist_wheel", "install")
_SLOW_TO_IMPORT = (
    *(f"setuptools.command.{name}" for name in _COMMANDS),
    *("setuptools.config.pyprojecttoml", "distutils.unixccompiler", "torch.utils.cpp_extension"),
)


def main(_: list[str]) -> None:
    replies = os.dup(1)
    os.dup2(2, 1)  # whatever an import prints is no reply
    for name in _SLOW_TO_IMPORT:
        with suppress(Exception):  # the first run shows it
            importlib.import_module(name)
    for request in map(json.loads, sys.stdin):
        if os.fork() == 0:
            atexit.register(os._exit, 0)  # after the report, and without unloading torch
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(os.open(request["output"], os.O_WRONLY | os.O_CREAT, 0o644), 1)
            os.dup2(1, 2)
            os.environ.clear()
            os.environ.update(request["environ"])
            SimulatedDriver(request).run()
            return
        os.wait()
        os.write(replies, b"\n")
