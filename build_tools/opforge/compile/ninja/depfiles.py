"""Corrects the paths that ninja misreads in a compiler's depfile.

ninja shortens `link/../x.h` to `x.h`, which is another file, and splits a name at some punctuation.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from opforge.compile.ninja.deps_log import DepsLog
from opforge.compile.paths import as_spelled

_MISREAD = re.compile(rb"[^./\s]/+(?:\./+)*\.\./|[*^<>`|;\"'&?]")
_WORD = re.compile(r"(?:\\.|[^\s\\])+")


def correct(build_dir: Path, objects: Iterable[str], deps: DepsLog) -> list[str]:
    """For objects that ninja has just compiled, and whose depfiles it was told to keep.

    Returns those that needed it.
    """
    corrected = {}
    for output in objects:
        depfile = Path(f"{output}.d")
        text = depfile.read_bytes() if depfile.is_file() else b""
        if _MISREAD.search(text):
            corrected[output] = [as_spelled(str(build_dir), path) for path in _inputs(text)]
        depfile.unlink(missing_ok=True)
    if corrected:
        deps.record_inputs(corrected)
    return list(corrected)


def _inputs(depfile: bytes) -> list[str]:
    """Those of its first rule. With -MP, an empty rule for each header follows."""
    rule = os.fsdecode(depfile).replace("\\\n", " ").partition("\n")[0]
    words = _WORD.findall(rule.partition(": ")[2])
    return [re.sub(r"\\([ #:])", r"\1", word).replace("$$", "$") for word in words]
