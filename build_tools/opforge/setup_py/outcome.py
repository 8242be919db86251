"""Reads the driver's answer, and the wheel that setup.py made."""

import os
import zipfile
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import Any

from opforge.base import files
from opforge.project import flag_paths
from opforge.setup_py.description import PLACEHOLDER, Description, NotedExtension


def describe(answer: dict[str, Any], wheel: Path | None, folder: Path, work: Path) -> Description:
    """The wheel is unpacked into `folder`. setuptools has built below `work`."""
    extensions = [NotedExtension(**item) for item in answer["extensions"].values()]
    own_way = [name for name in answer["names"] if name not in answer["extensions"]]
    own_way += [item.name for item in extensions if _links_other_outputs(item, work)]
    libraries, copies, others = {}, {}, []
    uses_libraries = answer["uses_libraries"] or wheel is None
    for member in _unpack(wheel, folder) if wheel else ():
        file, original = folder / member, answer["copies"].get(f"{answer['build_lib']}/{member}")
        with open(file, "rb") as opened:
            start = opened.read(1024).decode(errors="replace")
        if start == PLACEHOLDER:
            continue
        if (
            start.startswith(PLACEHOLDER)
            and start.removeprefix(PLACEHOLDER) in answer["extensions"]
        ):
            libraries[member] = start.removeprefix(PLACEHOLDER)
        elif is_copy(file, original):
            copies[member] = str(original)
        else:
            others.append(member)
    return Description(
        extensions=extensions,
        built_by_itself=own_way,
        uses_libraries=uses_libraries or {*libraries.values()} != answer["extensions"].keys(),
        wheel_name=wheel.name if wheel else "",
        folder=str(folder),
        libraries=libraries,
        copies=copies,
        others=others,
        metadata=_metadata(folder) if wheel else {},
    )


def is_copy(file: Path, original: str | None) -> bool:
    return bool(
        original and os.path.isfile(original) and files.sha256(original) == files.sha256(file)
    )


def _links_other_outputs(extension: NotedExtension, work: Path) -> bool:
    """As those of `build_clib`, whose sources opforge cannot know."""
    paths = (os.path.abspath(path) for path in flag_paths.find(extension.link))
    below = [path for path in paths if path.startswith(f"{work}/")]
    archives = (name for path in filter(os.path.isdir, below) for name in os.listdir(path))
    return any(map(os.path.isfile, below)) or any(name.endswith(".a") for name in archives)


def _unpack(wheel: Path, folder: Path) -> list[str]:
    files.remove(folder)
    with zipfile.ZipFile(wheel) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        for member in members:
            is_program = member.external_attr >> 16 & 0o100
            os.chmod(archive.extract(member, folder), 0o755 if is_program else 0o644)
    return [member.filename for member in members]


def _metadata(folder: Path) -> dict[str, Any]:
    (info,) = folder.glob("*.dist-info")
    headers = BytesHeaderParser().parsebytes((info / "METADATA").read_bytes())
    return {
        "name": headers["Name"],
        "version": headers["Version"],
        "dependencies": headers.get_all("Requires-Dist", []),
        # So that the link into the target is renewed along with them.
        "description": files.fingerprint([*map(files.sha256, sorted(info.glob("entry_points*")))]),
    }
