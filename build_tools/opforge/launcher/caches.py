"""Keeps objects in ccache or sccache.

A cache cannot tell that a new header hides another, or that a source was saved while it compiled.
So ccache serves only as the store: each entry says what its object was made from, and the launcher
checks that against the files at hand. sccache always preprocesses, which shows it such a header.
"""

import json
import os
from collections import Counter
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from opforge.base import process
from opforge.base.context import Environ
from opforge.cxx.command import Command, is_sccache
from opforge.launcher.spelling import PATH_MAP

Entry = dict[str, Any]
"""What is stored beside an object."""
Made = tuple[Entry, list[str]]
"""With the project's headers to file it under."""

_CCACHE_SETTINGS = {
    "CCACHE_COMPILERTYPE": "other",
    "CCACHE_DEPEND": "1",
    "CCACHE_DIRECT": "1",
    "CCACHE_NOHARDLINK": "1",
    "CCACHE_NOHASHDIR": "1",
    "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime,time_macros",
}


def through_sccache(program: str, words: list[str]) -> list[str]:
    """sccache hashes a path map as it is written, and only debug information needs those."""
    has_debug_information = any(word.startswith("-g") and word != "-gencode" for word in words)
    kept = [word for word in words if has_debug_information or f"{PATH_MAP}/" not in word]
    kept = [word for word in kept if not word.endswith("objdir-as-tempdir")]  # it fails with that
    # With any -Wp option it does not trust its own list of headers, and preprocesses.
    return [program, *kept, *([] if Command(words).is_nvcc else ["-Wp,-UOPFORGE_PREPROCESS"])]


def sccache_totals(program: str, environ: Environ) -> Counter[str]:
    """The server's hits and misses, so builds that run at the same time count too."""
    question = [program, "--show-stats", "--stats-format=json"]
    shown = process.attempt(question, env=environ).stdout if is_sccache(program) else ""
    try:
        stats = json.loads(shown)["stats"]
        hits, misses = (stats[key]["counts"].values() for key in ("cache_hits", "cache_misses"))
    except (ValueError, KeyError):
        return Counter()
    return Counter(hit=sum(hits), miss=sum(misses))


def users_prefix(program: str, environ: Environ) -> list[str]:
    """What ccache's settings put in front of the compiler, such as distcc."""
    return process.attempt([program, "--get-config", "prefix_command"], env=environ).stdout.split()


def through_ccache(
    program: str, key: str, command: Command, scratch: Path, made: Made | None, environ: Environ
) -> Entry | None:
    """Stores the object that was `made`, or else restores an object and returns its entry."""
    depfile = scratch.with_suffix(".ccache.d")
    variables = {name: value for name, value in environ.items() if name != "CCACHE_BASEDIR"}
    variables |= _CCACHE_SETTINGS | {"CCACHE_COMPILERCHECK": f"string:{key}"}
    with TemporaryFile("w+") as script:
        # It runs in the compiler's place. ccache keeps what it prints beside the object.
        script.write(f"cat >&2 <<'END'\n{json.dumps(made[0])}\nEND\n" if made else "exit 1\n")
        script.flush()
        if made:
            # With no header, ccache gives an entry the key of its index, and a remote store then
            # keeps only one of the two. So the source counts as one, under another spelling.
            folder, name = os.path.split(command.source)
            headers = [*filter(os.path.isfile, made[1]), f"{folder or '.'}/./{name}"]
            escaped = (path.replace(" ", "\\ ") for path in headers)
            depfile.write_bytes(os.fsencode(f"object: {' '.join(escaped)}\n"))
        # A path of its own could have a space, at which ccache would split it.
        variables["CCACHE_PREFIX"] = f"/bin/sh /proc/{os.getpid()}/fd/{script.fileno()}"
        words = [program, "/bin/false", "-x", "c++", "-c", command.source, "-o", command.output]
        result = process.attempt([*words, "-MD", "-MF", depfile], env=variables)
    depfile.unlink(missing_ok=True)
    try:
        return None if result.returncode else dict(json.loads(result.stderr))
    except (ValueError, TypeError):
        return None
