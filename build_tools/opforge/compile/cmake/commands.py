"""What the commands of a configured build folder say about where the tools look for files."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from opforge.base.context import Environ
from opforge.compile.cmake import configure
from opforge.compile.ninja import manifest
from opforge.compile.paths import as_spelled

_INCLUDE_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter")
_INCLUDE_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
# Options that name a file which the compiler reads, and which it lists in no depfile.
_FILE_OPTION = re.compile(r"@(.+)|--?(?:f[\w-]+|specs|options-file|load)=(.+)")


class CommandFacts(NamedTuple):
    source_folders: list[str]
    include_folders: list[str]
    """Those that the project, the user or opforge names."""
    other_folders: list[str]
    """The compilers' own include folders, and all that the linker searches."""
    option_files: list[str]
    macros: str
    """The -D options of all compiles."""


def facts(build_dir: Path, variables: Environ) -> CommandFacts:
    def spelled(paths: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(as_spelled(str(build_dir), path) for path in paths if path))

    entries = json.loads((build_dir / "compile_commands.json").read_bytes())
    distinct = dict.fromkeys(entry["command"].rpartition(" -o ")[0] for entry in entries)
    compiling = [word for text in distinct for word in _words(text, build_dir)]
    linking = [
        w for text in sorted(manifest.linker_options(build_dir)) for w in _words(text, build_dir)
    ]
    listed = (path for name in _INCLUDE_VARIABLES for path in variables.get(name, "").split(":"))
    libraries = [*values_of(["-L"], linking), *variables.get("LIBRARY_PATH", "").split(":")]
    named = (_FILE_OPTION.fullmatch(word) for word in (*compiling, *linking))
    option_files = spelled(match[1] or match[2] for match in named if match)
    return CommandFacts(
        source_folders=spelled(os.path.dirname(entry["file"]) for entry in entries),
        include_folders=spelled([*include_folders(compiling), *listed]),
        other_folders=spelled([*configure.implicit_folders(build_dir), *libraries]),
        option_files=[path for path in option_files if os.path.isfile(path)],
        macros=" ".join(dict.fromkeys(values_of(["-D"], compiling))),
    )


def by_object(build_dir: Path) -> dict[str, str]:
    """Each object's compile command."""
    entries = json.loads((build_dir / "compile_commands.json").read_bytes())
    return {as_spelled(str(build_dir), entry["output"]): entry["command"] for entry in entries}


def include_folders(words: list[str]) -> list[str]:
    return values_of(_INCLUDE_OPTIONS, words)


def values_of(options: Iterable[str], words: list[str]) -> list[str]:
    """Of options that are written `-Xvalue`, `-X=value` or `-X value`."""
    return [
        word.removeprefix(option).removeprefix("=") or following
        for word, following in zip(words, [*words[1:], ""], strict=False)
        for option in options
        if word.startswith(option)
    ]


def _words(command: str, build_dir: Path, entered: tuple[str, ...] = ()) -> Iterator[str]:
    """With the options that are passed on to another tool, and those of response files."""
    for word in _split(command):
        is_passed_on = word.startswith(("-Wl,", "-Wa,", "-Wp,", "-Xcompiler="))
        for part in re.split("[,=]", word, maxsplit=1)[1].split(",") if is_passed_on else [word]:
            yield part
            if (
                part.startswith("@")
                and part not in entered
                and os.path.isfile(build_dir / part[1:])
            ):
                text = os.fsdecode((build_dir / part[1:]).read_bytes())
                yield from _words(text, build_dir, (*entered, part))


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:  # the tool itself will say what is wrong with it
        return text.split()
