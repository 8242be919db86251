"""Checks that the binaries earn the tags in the wheel's name."""

import json
import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from packaging.tags import Tag, parse_tag

from opforge.base import process
from opforge.base.context import Environ
from opforge.base.errors import BuildError
from opforge.binary.model import WINDOWS, Binary, Symbols
from opforge.toolchain import provided_libraries
from opforge.verify.wheel import UnpackedWheel

_LEGACY = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}
_WINDOWS_TAGS = {"x86_64": "win_amd64", "aarch64": "win_arm64", "i686": "win32"}
_FOR_ONE_PYTHON = re.compile(r"libtorch_python\.so|(torch_python|python3\d+)\.dll")


def platform(wheel: UnpackedWheel, environ: Environ) -> Iterator[str]:
    stated = wheel.file.headers("WHEEL").get_all("Tag", [])
    if _parsed(stated) != wheel.file.tags:
        yield f"the file name's tags differ from those in WHEEL ({', '.join(stated)})"

    claimed = sorted({tag.platform for tag in wheel.file.tags})
    foreign = [(t, b) for t in claimed for b in wheel.binaries.all if not _fits(b, t)]
    for tag, binary in foreign:
        actual = f"{binary.system} on {binary.machine}"
        yield f"the wheel is tagged {tag}, but {binary.member} is for {actual}"
    portable = [tag for tag in claimed if _libc(tag)]
    if portable and wheel.binaries.all and not foreign:
        verdict = _run_tool(
            environ, "auditwheel", "show", "--json", "--ldpaths=", str(wheel.file.path)
        )
        for tag in portable:
            for reason in _manylinux_faults(wheel, tag, verdict):
                yield f"the wheel is tagged {tag}, but {reason}"


def _fits(binary: Binary, tag: str) -> bool:
    if binary.system == WINDOWS:
        return tag == _WINDOWS_TAGS.get(binary.machine)
    return tag.endswith(f"_{binary.machine}")


def _parsed(lines: list[str]) -> set[Tag]:
    try:
        return {tag for line in lines for tag in parse_tag(line.strip())}
    except ValueError:
        return set()


def _libc(tag: str) -> tuple[int, int] | None:
    match = re.match(r"(?:many|musl)linux_(\d+)_(\d+)_", tag)
    return (int(match[1]), int(match[2])) if match else _LEGACY.get(tag.partition("_")[0])


def _manylinux_faults(wheel: UnpackedWheel, tag: str, verdict: dict[str, Any]) -> Iterator[str]:
    if "error" in verdict:
        yield f"auditwheel says: {verdict['error']}"
        return
    claimed, earned = _libc(tag), _libc(verdict["sym_tag"])
    if earned is None or claimed is None or earned > claimed:
        yield f"its versioned symbols earn only {verdict['sym_tag']}"
    if verdict["unsupported_isa"]:
        yield "it is marked as needing more than the baseline instruction set"
    obstacles = {_libc(name): found for name, found in verdict["policy_upgrades"].items()}
    at_claimed = obstacles.get(claimed, {})
    for library, symbols in at_claimed.get("blacklisted_symbols", {}).items():
        yield f"it uses {', '.join(symbols)} of {library}, which not every system has"
    own = {name for binary in wheel.binaries.all for name in binary.names}
    own.update(wheel.binaries.required_libraries)
    for library in at_claimed.get("libs_to_eliminate", []):
        is_provided = any(fnmatchcase(library, name) for name in provided_libraries.patterns())
        is_provided = is_provided or wheel.binaries.expects_of_the_system(library)
        if not is_provided and os.path.basename(library) not in own:
            yield f"it needs {library}, which neither the wheel, torch nor every system has"


def python(wheel: UnpackedWheel, symbols: dict[Binary, Symbols], environ: Environ) -> Iterator[str]:
    abis = {tag.abi for tag in wheel.file.tags}
    for binary in wheel.binaries.all:
        built_for = re.search(r"\.(?:cpython-|cp)(\d+[a-z]*)-", binary.path.name)
        tied = min(filter(_FOR_ONE_PYTHON.fullmatch, binary.needed), default="")
        uses_api = any(re.match(r"_?Py[A-Z_]", name) for name in symbols[binary].imports)
        if built_for and abis != {f"cp{built_for[1]}"}:
            yield f"{binary.member} can only be imported by cp{built_for[1]}"
        elif "none" in abis and (tied or uses_api):
            yield f"{binary.member} uses Python's C API, but the wheel's ABI tag is 'none'"
        elif "abi3" in abis and tied:
            yield f"{binary.member} needs {tied}, which is outside abi3"
        elif "abi3" in abis and uses_api:
            yield from _abi3_faults(wheel, binary, environ)


def _abi3_faults(wheel: UnpackedWheel, binary: Binary, environ: Environ) -> Iterator[str]:
    minors = [re.fullmatch(r"cp3(\d+)", tag.interpreter) for tag in wheel.file.tags]
    oldest = f"3.{min((int(match[1]) for match in minors if match), default=2)}"
    report = _run_tool(
        environ, "abi3audit", "--report", f"--assume-minimum-abi3={oldest}", str(binary.path)
    )
    for audited in report["specs"].values():
        result = audited["object"]["result"]
        for symbol in sorted(result["non_abi3_symbols"]):
            yield f"{binary.member} uses {symbol}, which is outside abi3"
        for symbol, added in sorted(result["future_abi3_objects"].items()):
            yield f"{binary.member} uses {symbol} of Python {added}, but the tag says {oldest}"


def _run_tool(environ: Environ, tool: str, *arguments: str) -> dict[str, Any]:
    """Runs an audit tool. Both fail when they have found something, and still print JSON."""
    result = process.attempt([*process.python_module(tool), *arguments], env=environ)
    try:
        return dict(json.loads(result.stdout))
    except ValueError:
        reason = result.stderr.strip().splitlines()[-1:]
        raise BuildError(f"{tool} could not read {arguments[-1]}", *reason) from None
