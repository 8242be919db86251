"""Runs one compile, with a precompiled header if that is safe and pays.

Arguments: the compiler's family and identity, then its command. It runs in the build folder.
"""

import functools
import json
import os
import re
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from opforge.base import files, process
from opforge.base.context import Context, Environ
from opforge.compile.precompiled import preamble, store
from opforge.compile.precompiled.command import CompileCommand, parse, split_macro
from opforge.compile.precompiled.preamble import Preamble

# Precompiling costs about as much as it saves this many files.
_FEWEST_USERS = {"gcc": 3, "clang": 2}
# GCC's garbage collector would walk through all of the header's declarations, and free few.
_RARE_COLLECTIONS = "--param=ggc-min-heapsize=1310720"
_STORE = Path("..", "precompiled")
_DEPFILE_WORD = re.compile(r"(?:\\.|[^\s\\])+")


class _Header:
    """A torch header, with all that it includes under one command."""

    def __init__(self, name: str, command: CompileCommand, environ: Environ) -> None:
        self.name = name
        base = [*command.options, *command.search, *command.macros]
        question = [*base, "-include", name, "-M", "-MT", "x", "-xc++", os.devnull]
        listing = process.attempt(question, env=environ)
        if listing.returncode != 0:
            raise OSError(listing.stderr)
        words = _DEPFILE_WORD.findall(listing.stdout)[1:]
        self.depfile_words = [word for word in words if word != os.devnull]
        paths = [re.sub(r"\\(.)", r"\1", word) for word in self.depfile_words]
        self.signatures = [(path, files.signature(path)) for path in paths]
        bodies = "\n".join(split_macro(word)[1] for word in command.macros)
        self._text = b"\n".join([os.fsencode(bodies), *(Path(p).read_bytes() for p in paths)])
        self._defined = set(re.findall(rb"#[ \t]*(?:define|undef)[ \t]+(\w+)", self._text))
        self.mentions = functools.cache(self._mentions)

    def can_precede(self, start: Preamble) -> bool:
        is_asked_about = not self._defined.isdisjoint(map(os.fsencode, start.tested))
        return not is_asked_about and not any(map(self.mentions, start.defined))

    def options(self, command: CompileCommand) -> list[str]:
        """Less the macros that it never mentions, so that libraries can share it."""
        macros = [word for word in command.macros if self.mentions(split_macro(word)[0])]
        return [*command.options, *macros]

    def _mentions(self, name: str) -> bool:
        word = re.escape(os.fsencode(name))  # in front, where it makes the search quick
        return re.search(word + rb"\b(?<!\w" + word + rb")", self._text) is not None


def main(arguments: Sequence[str], context: Context) -> None:
    environ = context.environ
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # ninja signals the compiler too
    family, identity, *words = arguments
    command = parse(words)
    header = _choose(command, _FEWEST_USERS[family], environ) if command else None
    if command is None or header is None:
        os.execvpe(words[0], words, environ)
    key = files.fingerprint(identity, os.getcwd(), header.options(command), header.signatures)
    make = functools.partial(_precompile, family, header, command, environ)
    with store.entry(_STORE, key, make) as file:
        if file is None:
            os.execvpe(words[0], words, environ)
        use = ["-include", str(file), _RARE_COLLECTIONS]
        if family == "clang":
            use = ["-include-pch", f"{file}{store.SUFFIX}"]
        status = process.stream([*words, *use], env=environ)
    if status == 0 and command.depfile:
        _complete_depfile(Path(command.depfile), header, key)
    sys.exit(status if status >= 0 else 128 - status)


def _choose(command: CompileCommand, fewest_users: int, environ: Environ) -> _Header | None:
    start = preamble.scan(command)
    if start is None or not _has(_files_including(start.header), fewest_users):
        return None
    try:
        header = _Header(start.header, command, environ)
    except OSError:
        return None  # the compile will say what is wrong
    # ccache may add options, so this command too is compared as CMake wrote it.
    own = [header.options(other) for other in _all_commands() if other.output == command.output]
    users = (
        other
        for other, its_start in _files_including(start.header)
        if header.options(other) in own and header.can_precede(its_start)
    )
    return header if header.can_precede(start) and _has(users, fewest_users) else None


def _has(items: Iterator[object], count: int) -> bool:
    return len(list(islice(items, count))) == count


@functools.cache
def _all_commands() -> list[CompileCommand]:
    entries = json.loads(Path("compile_commands.json").read_bytes())
    return [command for item in entries if (command := parse(shlex.split(item["command"])))]


def _files_including(header: str) -> Iterator[tuple[CompileCommand, Preamble]]:
    for command in _all_commands():
        if (start := preamble.scan(command)) and start.header == header:
            yield command, start


def _precompile(
    family: str,
    header: _Header,
    command: CompileCommand,
    environ: Environ,
    text: Path,
    output: Path,
) -> bool:
    text.write_text(f"#include <{header.name}>\n")
    # Without it, each file would instantiate the templates that the header's own code uses.
    extra = ["-fpch-instantiate-templates"] if family == "clang" else [_RARE_COLLECTIONS]
    options = [*header.options(command), *command.search, *extra]
    result = process.attempt([*options, "-xc++-header", text, "-o", output], env=environ)
    return result.returncode == 0


def _complete_depfile(depfile: Path, header: _Header, key: str) -> None:
    """List the headers themselves: the object must outlive their precompiled form."""
    words = _DEPFILE_WORD.findall(os.fsdecode(depfile.read_bytes()))
    listed = dict.fromkeys(word for word in (*words, *header.depfile_words) if key not in word)
    depfile.write_bytes(os.fsencode(" \\\n ".join(listed) + "\n"))
