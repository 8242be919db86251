"""What a migrated project must declare so that resolvers and uv treat it rightly."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomlkit

_STRING_OR_COMMENT = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'|(\n?)[ \t]*(#.*)""")
_VARIABLES = ("CXX", "CXXFLAGS", "LDFLAGS", "DEBUG", "USE_STABLE_ABI")
_VARIABLES_FOR_GPUS = ("USE_CUDA", "TORCH_CUDA_ARCH_LIST", "USE_ROCM", "PYTORCH_ROCM_ARCH")
_SUFFIXES = "{c,cc,cpp,cxx,cu,cuh,h,hh,hip,hpp,inc,inl}"


def make_dependencies_dynamic(table: Any, root: Path, new_files: dict[str, bytes]) -> str | None:
    """The build adds torch's pin, which PEP 621 allows only for a field that is not written out.

    Returns the file that takes the written list, if there is one.
    """
    listed = table.pop("dependencies", [])
    if "dependencies" not in table.setdefault("dynamic", []):
        table["dynamic"].append("dependencies")
    if all(item == "torch" for item in listed):
        return None
    usual = root / "requirements.txt"
    if usual.is_file() and usual.read_text(errors="replace").split() == " ".join(listed).split():
        return usual.name
    names = (f"dependencies{number or ''}.txt" for number in range(len(os.listdir(root)) + 1))
    name = next(name for name in names if not os.path.lexists(root / name))
    new_files[name] = f"{''.join(_lines(listed)).lstrip()}\n".encode()
    return name


def _lines(listed: Any) -> Iterator[str]:
    """With the comments that the list has in pyproject.toml."""
    items = iter(listed)
    for match in _STRING_OR_COMMENT.finditer(tomlkit.item(listed).as_string()):
        yield f"{match[1] or '  '}{match[2]}" if match[2] else f"\n{next(items)}"


def cache_keys(settings: dict[str, Any]) -> list[dict[str, Any]]:
    """uv rebuilds a project only when one of these changes."""
    libraries = settings["libraries"].values()
    parts = [settings.get("common", {}), *libraries]
    parts += [part for library in libraries for part in library.get("add-when", {}).values()]
    folders = [os.path.dirname(path) for part in parts for path in part.get("sources", ())]
    folders += [folder for part in parts for folder in part.get("include-dirs", ())]
    inside = (os.path.normpath(f) for f in folders if not f.startswith(("/", "..", "{")))
    tops = {folder.partition("/")[0] for folder in inside}
    # Never `**` from the top, which would take in the build folder and .venv.
    patterns = [f"*.{_SUFFIXES}" if top == "." else f"{top}/**/*.{_SUFFIXES}" for top in tops]
    keys: list[dict[str, Any]] = [{"file": n} for n in ("pyproject.toml", *sorted(patterns))]
    variables = (*_VARIABLES, *_VARIABLES_FOR_GPUS, *settings.get("flags", ()))
    return [*keys, {"file": "uv.lock"}, *({"env": name} for name in variables)]
