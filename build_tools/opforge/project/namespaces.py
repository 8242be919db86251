"""Recognises namespace packages in the style of pkgutil and pkg_resources.

Several distributions install into one, so a generated file of one would replace that of another.
"""

import re
from pathlib import Path

from opforge.project.globs import walk
from opforge.project.settings import Settings

_DECLARATION = rb"(?m)^[^#\n]*\b(extend_path|declare_namespace)\s*\("
_GENERATED_MODULE = rb"(?m)^[^#\n]*\b_opforge(_fresh)?\b"


def is_shared(package: Path) -> bool:
    code = _read(package / "__init__.py")
    may_be = b"extend_path" in code or b"declare_namespace" in code  # spares a no-op the search
    return may_be and re.search(_DECLARATION, code) is not None


def must_hold_generated_files(root: Path, settings: Settings, other_package: str) -> bool:
    """Whether a project counts on finding them in its namespace, where version 0.1.0 put them.

    With operators or headers it does, because the package's name is in their paths. A project
    gives that up by importing from `other_package`.
    """
    folders = [root / name for name in (*settings.packages, "tests", "test")]
    paths = [folder / name for folder in folders for name in walk(folder)]
    paths += [*folders, *root.glob("*.py"), root / (settings.smoke or "")]
    written = (p for p in paths if p.suffix == ".py" and not p.name.startswith("_opforge"))
    code = b"\n".join(map(_read, written))
    moved = rf"(?m)^[^#\n]*\b{re.escape(other_package)}(\.|\s+import\s+)_op(forge|s\b)".encode()
    if other_package.encode() in code and re.search(moved, code):
        return False
    imports_them = b"_opforge" in code and re.search(_GENERATED_MODULE, code)
    return bool(settings.ops or settings.headers or imports_them)


def _read(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""
