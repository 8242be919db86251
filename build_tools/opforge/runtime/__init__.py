"""What ships inside users' packages. `doctor` and the search for files import parts of it too.

It runs under the user's Python, which may be as old as 3.9.
"""

import re
from pathlib import Path

FOLDER = Path(__file__).parent
FOR_OPERATORS = ("autograd", "cache_key", "derivatives", "inspection", "internals", "registry")
"""Each ships as `_opforge_NAME.py` with a package that declares operators."""
_FOR_FAILURES = ("binaries", "causes", "gpus", "installation")


def as_shipped(name: str) -> str:
    """The module, with imports that lead to the copies of the others beside it."""
    text = (FOLDER / f"{name}.py").read_text(encoding="utf-8")
    text = text.replace("from opforge.runtime.", "from ._opforge_")
    return re.sub(r"from opforge\.runtime import (.+)", _import_of_copies, text)


def _import_of_copies(match: re.Match[str]) -> str:
    return "\n".join(f"from . import _opforge_{name} as {name}" for name in match[1].split(", "))


def loader_files(package: str) -> dict[str, bytes]:
    """By their path in a wheel."""
    modules = {"_opforge": "loader"} | {f"_opforge_{name}": name for name in _FOR_FAILURES}
    return {f"{package}/{to}.py": as_shipped(name).encode() for to, name in modules.items()}


def freshness_check() -> bytes:
    """freshness.py, with patterns.py in place of its import: a user's tree has no opforge."""
    check, patterns = ((FOLDER / name).read_bytes() for name in ("freshness.py", "patterns.py"))
    patterns = patterns.replace(b"from __future__ import annotations\n", b"")
    return check.replace(b"from opforge.runtime.patterns import FileTree\n", patterns)
