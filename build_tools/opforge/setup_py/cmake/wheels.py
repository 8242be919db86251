"""Completes the description of a CMake build from its wheel: only that says where files go."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from opforge.base import documents, files
from opforge.package.contents import Contents
from opforge.project.model import Project, underscored
from opforge.project.prebuilt import is_library
from opforge.setup_py.description import Description

_NEEDS_TORCH = re.compile(rb"\0lib(c10|torch)(_\w+)?\.so\0")


def with_metadata(found: Description, members: Contents, project: Project) -> Description:
    """For scikit-build-core, which tells nothing else."""
    from email import message_from_string

    name = next(name for name in members if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
    stated = message_from_string(files.content(members[name]).decode())
    return found._replace(
        name=stated["Name"],
        version=stated["Version"],
        dependencies=tuple(t for t in stated.get_all("Requires-Dist", []) if "extra ==" not in t),
        packages=tuple((path.name, str(path)) for path in _packages(project, stated["Name"])),
    )


def with_libraries(found: Description, members: Contents) -> Description:
    """Names what CMake has linked by its place among `members`.

    A library that needs torch, and whose link was not seen, counts as an extension of which nothing
    is known. What setup.py declares for CMake's sake is often no library at all.
    """
    places = {os.path.basename(name): name for name in members if is_library(name)}
    calls, seen = [], {extension.file for extension in found.built() if extension.name}
    for call in found.calls:
        library = call["library"]
        if library and not library["name"] and (file := places.get(library["file"])):
            seen.add(file)
            library = library | {"name": _module_name(file), "file": file}
        calls.append(call | {"library": library})
    declared = [item for item in found.extensions if item["file"] in seen]
    unseen = [
        {"name": _module_name(name), "file": name, "in_place": ""}
        for name in places.values()
        if name not in seen and _NEEDS_TORCH.search(files.content(members[name]))
    ]
    extensions = (*declared, *unseen) if places else found.extensions
    return found._replace(calls=tuple(calls), extensions=extensions)


def _module_name(file: str) -> str:
    folder, name = os.path.split(file)
    return os.path.join(folder, name.partition(".")[0]).replace("/", ".")


def _packages(project: Project, name: str) -> Iterator[Path]:
    """Those of its `wheel.packages`, or else where it looks by default."""
    table = documents.read_toml(project.file).get("tool", {}).get("scikit-build", {})
    listed = table.get("wheel", {}).get("packages")
    if listed is None:
        listed = [f"{folder}/{underscored(name)}" for folder in ("src", "python", ".")]
    paths = (
        project.root / path for path in (listed.values() if isinstance(listed, dict) else listed)
    )
    return filter(Path.is_dir, paths)
