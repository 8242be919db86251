"""What one of torch's large headers comes to under one command. It is kept in the user's cache."""

import fcntl
import os
import re
from collections.abc import Iterable
from typing import Any

from opforge import __version__
from opforge.base import files
from opforge.base.context import Environ
from opforge.cxx import includes
from opforge.launcher.headers import preprocessed, reductions
from opforge.launcher.headers.command import CompileCommand, split_macro
from opforge.launcher.headers.reductions import OperatorHeaders, Reduction

_FORMAT = 2
_MOST_SURVEYS = 48  # of about 4 MB


class HeaderSurvey:
    def __init__(self, stored: dict[str, Any]) -> None:
        self.signatures: dict[str, str | None] = stored["signatures"]
        """Of all the files that it includes."""
        self.mentioned: set[str] = set(stored["mentioned"].split())
        self.defined: set[str] = set(stored["defined"].split())
        self.tested: set[str] = set(stored["tested"].split())
        self.paths: dict[str, str] = stored["paths"]
        """Where the headers lie that a reduction rewrites."""
        self.reductions = [Reduction._make(row) if row else None for row in stored["reductions"]]
        self.operators = OperatorHeaders._make(stored["operators"])
        self._stored = stored

    def macros_of(self, command: CompileCommand) -> list[str]:
        """Less those that it never mentions, so that libraries can share it."""
        bodies = preprocessed.words_in(" ".join(split_macro(word)[1] for word in command.macros))
        names = ((word, split_macro(word)[0]) for word in command.macros)
        return [word for word, name in names if name in self.mentioned or name in bodies]

    def holds_for(self, command: CompileCommand) -> bool:
        return (
            self.macros_of(command) == self._stored["macros"]
            and all(files.signature(path) == seen for path, seen in self.signatures.items())
            and _rivals(command, self._stored["sought"]) == self._stored["rivals"]
        )


def of(header: str, command: CompileCommand, identity: str, environ: Environ) -> HeaderSurvey:
    """`identity` is the compiler's. One process makes it, and the others wait for that one."""
    folder = files.user_cache(environ) / "headers" / "surveys"
    folder.mkdir(parents=True, exist_ok=True)
    variables = [environ.get(name) for name in ("CPATH", "CPLUS_INCLUDE_PATH")]
    question = (header, command.portable_options, command.system_dirs, variables)
    key = files.fingerprint(
        __version__, identity, question, os.path.realpath(command.torch_headers)
    )
    with open(folder / f"{key[:1]}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for file in sorted(folder.glob(f"{key}-*.json"), key=files.mtime, reverse=True):
            if (stored := files.load_state(file, _FORMAT)) and (
                known := HeaderSurvey(stored)
            ).holds_for(command):
                os.utime(file)
                return known
        stored = _survey(header, command, environ)
        name = files.fingerprint(stored["macros"], stored["rivals"])
        files.save_state(folder / f"{key}-{name}.json", _FORMAT, stored)
    for file in sorted(folder.glob("*.json"), key=files.mtime)[:-_MOST_SURVEYS]:
        files.remove(file)
    return HeaderSurvey(stored)


def _survey(header: str, command: CompileCommand, environ: Environ) -> dict[str, Any]:
    full = preprocessed.Preprocessed(header, command, environ)
    signatures = {path: files.signature(path) for path in full.text}
    text = "\n".join(map(preprocessed.read, full.text))
    sought = sorted({*full.path_of, *(item.name for item in includes.asked_by(text))} - {""})
    rewritten = (*reductions.UMBRELLAS, *reductions.OPERATOR_LISTS)
    stored = {
        "signatures": signatures,
        "mentioned": " ".join(preprocessed.words_in(text)),
        "defined": " ".join(set(re.findall(r"#[ \t]*(?:define|undef)[ \t]+(\w+)", text))),
        "tested": " ".join(full.tested_in(filter(full.is_torchs, full.text))),
        "paths": {name: full.path_of[name] for name in rewritten if name in full.path_of},
        "reductions": reductions.reductions(full, header),
        "operators": reductions.operator_headers(full) if command.is_for_gpu else ({}, [], {}),
        "sought": sought,
        "rivals": _rivals(command, sought),
    }
    return stored | {"macros": HeaderSurvey(stored).macros_of(command)}


def _rivals(command: CompileCommand, names: Iterable[str]) -> list[str]:
    """The files with one of these names in the command's folders."""
    found: list[str] = []
    for folder in (*command.include_dirs, *command.system_dirs):
        if os.path.isdir(folder):
            listed = set(os.listdir(folder))
            paths = (f"{folder}/{name}" for name in names if name.partition("/")[0] in listed)
            found += filter(os.path.isfile, paths)
    return found
