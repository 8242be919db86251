"""Keeps objects in ccache or sccache.

A cache cannot tell that a new header hides another, or that a source was saved while it compiled.
So ccache serves only as the store: each entry says what its object was made from, and the launcher
checks that against the files at hand. sccache always preprocesses, which shows it such a header.
"""

import json
import os
import subprocess
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from opforge.base import files, process
from opforge.base.context import Environ
from opforge.cxx.command import Command
from opforge.launcher.spelling import PATH_MAP

Entry = dict[str, Any]
"""What is stored beside an object."""

# ccache runs this in the compiler's place. It wakes the launcher, and passes on its answer.
_ON_A_MISS = 'echo > "$OPFORGE_MISSED"; read status; cat >&2; exit "${status:-1}"\n'
_CCACHE_SETTINGS = {
    "CCACHE_COMPILERTYPE": "other",
    "CCACHE_DEPEND": "1",
    "CCACHE_DIRECT": "1",
    "CCACHE_NOHARDLINK": "1",
    "CCACHE_NOHASHDIR": "1",
    "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime,time_macros",
}


def is_sccache(program: str) -> bool:
    return os.path.basename(program) == "sccache"


def through_sccache(program: str, words: list[str]) -> list[str]:
    """sccache hashes a path map as it is written, and only debug information needs those."""
    has_debug_information = any(word.startswith("-g") and word != "-gencode" for word in words)
    kept = [word for word in words if has_debug_information or f"{PATH_MAP}/" not in word]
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
    program: str,
    key: str,
    command: Command,
    scratch: Path,
    compile_it: Callable[[], tuple[Entry, list[str]] | None],
    environ: Environ,
) -> Entry | None:
    """Restores the object and returns its entry, or else has it compiled and returns None.

    `compile_it` returns the entry and the project's headers to file it under; None stores nothing.
    """
    hook, depfile = scratch.parent / "on-a-miss.sh", scratch.with_suffix(".ccache.d")
    files.write_if_changed(hook, _ON_A_MISS)
    missed, wake = os.pipe()
    # A long entry would fill a pipe, while the launcher still waits to hear of a miss.
    with open(hook, "rb") as script, open(missed, "rb") as signal, TemporaryFile() as said:
        variables = {
            **{name: value for name, value in environ.items() if name != "CCACHE_BASEDIR"},
            **_CCACHE_SETTINGS,
            "CCACHE_COMPILERCHECK": f"string:{key}",
            "CCACHE_PREFIX": f"/bin/sh /dev/fd/{script.fileno()}",  # it splits a path at spaces
            "OPFORGE_MISSED": f"/dev/fd/{wake}",
        }
        words = [program, "/bin/false", "-x", "c++", "-c", command.source, "-o", command.output]
        with subprocess.Popen(
            [*words, "-MD", "-MF", depfile],
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=said,
            pass_fds=(wake, script.fileno()),
        ) as ccache:
            os.close(wake)
            is_miss, answer = bool(signal.read(1)), b""
            if is_miss and (made := compile_it()):
                escaped = (path.replace(" ", "\\ ") for path in made[1] if os.path.isfile(path))
                depfile.write_bytes(os.fsencode(f"object: {' '.join(escaped)}\n"))
                answer = b"0\n" + json.dumps(made[0]).encode()
            ccache.communicate(answer)
        said.seek(0)
        stored = said.read()
    depfile.unlink(missing_ok=True)
    try:
        return None if is_miss else dict(json.loads(stored))
    except (ValueError, TypeError):
        return {}
