"""Finds the files that the assembler reads through `.incbin` and `.include`."""

import os
import re
import shlex
from pathlib import Path

from opforge.base import process
from opforge.base.context import Environ
from opforge.compile.cmake import commands
from opforge.compile.paths import as_spelled
from opforge.compile.staleness.directives import text_of

_BETWEEN_LITERALS = re.compile(r'(?<!\\)"\s*"')
_DIRECTIVE = re.compile(r'\.(incbin|include)(?:\s|\\t)*\\?"([^"\\\n]+)')


def find(command: str, with_clues: list[str], build_dir: Path, environ: Environ) -> list[str]:
    """`command` compiles one source, which reads the files `with_clues`."""
    words = shlex.split(command)
    folders = ["", *commands.include_folders([part for word in words for part in word.split(",")])]
    # Macros often put the directive together, so the text is also searched after preprocessing.
    pairs = zip(["", *words], words, strict=False)
    kept = [word for before, word in pairs if before != "-o" and word not in ("-o", "-c")]
    expanded = process.attempt([*kept, "-E"], cwd=build_dir, env=environ).stdout if kept else ""
    texts = [re.sub(r"(?m)^# \d.*", "", expanded), *(os.fsdecode(text_of(p)) for p in with_clues)]
    found: dict[str, None] = {}
    while texts:
        for directive, name in _DIRECTIVE.findall(_BETWEEN_LITERALS.sub("", texts.pop())):
            for path in (as_spelled(str(build_dir), os.path.join(f, name)) for f in folders):
                if path not in found and os.path.isfile(path):
                    found[path] = None
                    texts += [os.fsdecode(text_of(path))] if directive == "include" else []
    return list(found)
