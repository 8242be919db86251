"""Finds the cause of a failed build in its output."""

import re

from opforge.base.errors import BuildError, disk_full

_UNDEFINED = re.compile(r"undefined (?:reference to .|(?:hidden )?symbol: )([\w:]+)")


def diagnose(failed: list[str], output: str) -> BuildError:
    """`failed` has a line for each step that failed."""
    if "No space left on device" in output or "Disk quota exceeded" in output:
        return disk_full()
    killed = r"Killed signal|: Killed$|^Killed$|died due to signal 9|code=137|out of memory"
    if re.search(f"{killed}|memory exhausted", "\n".join([*failed, output]), re.MULTILINE):
        return BuildError(
            "a compiler was killed, most likely because memory ran out",
            fix="set MAX_JOBS lower, or give the machine or container more memory",
        )
    if re.search("error.*(TORCH_TARGET_VERSION|TORCH_STABLE_ONLY)", output):
        return BuildError(
            "a source includes a torch header that is no part of the stable ABI",
            fix='set abi = "aten" in [tool.opforge], or use only torch/csrc/stable and headeronly',
        )
    if re.search("Python.h.*(No such file|not found)", output):
        return BuildError(
            "a source includes Python.h, which was not found",
            fix="set python-module = true for its library; if it is set, install Python's headers",
        )
    missing = _UNDEFINED.findall(output)
    if missing:
        return BuildError(
            f"declared, but defined nowhere: {', '.join(dict.fromkeys(missing))}",
            fix="write it with the declared signature, in a file that `sources` matches",
        )
    return BuildError("the build failed", fix="correct the first error above")
