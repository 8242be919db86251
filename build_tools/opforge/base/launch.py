"""The entry point of a build step that is an opforge module: `python launch.py MODULE ARGS...`."""

import importlib
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[2]))
    from opforge.base.context import Context
    from opforge.base.errors import OpforgeError

    try:
        importlib.import_module(sys.argv[1]).main(sys.argv[2:], Context.of_this_process())
    except (OpforgeError, OSError) as problem:
        sys.exit(f"error: {problem}")
