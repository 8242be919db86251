"""Runs a module of this copy of opforge, installed or not: `python launch.py MODULE ARGS...`."""

import importlib
import os
import sys

if __name__ == "__main__":
    here = os.path.dirname(os.path.abspath(__file__))
    # The Python may be the target's, which must not see the packages that lie beside opforge.
    search_path = [path for path in sys.path if os.path.realpath(path) != os.path.realpath(here)]
    sys.path[:] = [os.path.dirname(os.path.dirname(here))]
    importlib.import_module("opforge")
    sys.path[:] = search_path
    from opforge.base.errors import OpforgeError

    try:
        importlib.import_module(sys.argv[1]).main(sys.argv[2:])
    except (OpforgeError, OSError) as problem:
        sys.exit(f"error: {problem}")
