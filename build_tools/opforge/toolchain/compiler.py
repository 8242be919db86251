"""The C++ and C compilers."""

import os
import re
import shlex
from collections.abc import Sequence
from typing import Literal, NamedTuple

from opforge.base import files, process
from opforge.base.context import Environ
from opforge.base.errors import ConfigError
from opforge.inputs.probe_cache import Findings, ProbeCache

CACHE_PROGRAMS = ("ccache", "sccache")
# Without it, GCC reports a system header by its real path, which hides the links that led there.
KEEP_SPELLING = "-fno-canonical-system-headers"
_CANDIDATES = {"CXX": ("c++", "g++", "clang++"), "CC": ("cc", "gcc", "clang")}


class Compiler(NamedTuple):
    command: list[str]
    family: str
    version: str
    identity: str
    """Changes with the driver, and with the programs behind it if it is a wrapper."""
    lists_link_inputs: bool


ABSENT = Compiler([], "none", "", "", lists_link_inputs=False)
"""For a build that may turn out to compile nothing."""


def split_words(variable: str, environ: Environ) -> list[str]:
    try:
        return shlex.split(environ.get(variable, ""))
    except ValueError as problem:
        raise ConfigError(f"cannot read ${variable}: {problem}", fix="correct its quotes") from None


def find(variable: Literal["CXX", "CC"], environ: Environ, cache: ProbeCache) -> Compiler:
    value = environ.get(variable, "")
    words = [value] if os.path.isfile(value) else split_words(variable, environ)
    if len(words) > 1 and os.path.basename(words[0]) in CACHE_PROGRAMS:
        del words[0]  # USE_CCACHE decides that
    found = _first_real_compiler(words[:1] or _CANDIDATES[variable], environ)
    if found is None:
        raise ConfigError(
            f"no {'C++' if variable == 'CXX' else 'C'} compiler was found",
            f"looked for: {words[0]}, which ${variable} names"
            if words
            else f"looked for: ${variable} (unset); {', '.join(_CANDIDATES[variable])} on PATH",
            fix=f"correct {variable}, or unset it"
            if words
            else f"install one (on Debian: apt install g++), or set {variable} to its path",
        )
    command = [found, *words[1:]]
    answer = cache.get(
        (variable, command, environ.get("PATH")), lambda: _describe(command, variable, environ)
    )
    return Compiler(command, **answer)


def address_sanitizer_variables(cxx: Compiler, machine: str, environ: Environ) -> dict[str, str]:
    """What a Python needs to load a library that was built with AddressSanitizer."""
    runtime = f"libclang_rt.asan-{machine}.so" if cxx.family == "clang" else "libasan.so"
    preload = [  # the runtime intercepts exceptions only if libstdc++ is there from the start
        process.capture(
            [*cxx.command, f"-print-file-name={name}"], failure=f"no {name}", env=environ
        ).strip()
        for name in (runtime, "libstdc++.so")
    ]
    options = environ.get("ASAN_OPTIONS", "detect_leaks=0")  # Python frees little at exit
    return {"LD_PRELOAD": ":".join(preload), "ASAN_OPTIONS": options}


def _first_real_compiler(names: Sequence[str], environ: Environ) -> str | None:
    """A link to a cache, as in /usr/lib/ccache, is passed over, as the cache itself would."""
    for name in names:
        found = process.first_on_path([name], environ)
        if found and _is_cache(found):
            behind = (f"{folder}/{os.path.basename(name)}" for folder in os.get_exec_path(environ))
            found = process.first_on_path((path for path in behind if not _is_cache(path)), environ)
        if found:
            return found
    return None


def _is_cache(program: str) -> bool:
    return os.path.basename(os.path.realpath(program)) in CACHE_PROGRAMS


def _describe(command: list[str], variable: str, environ: Environ) -> Findings:
    language = "c++" if variable == "CXX" else "c"
    env = {**environ, "LC_ALL": "C"}
    result = process.attempt([*command, "-v", "-E", "-dM", "-x", language, os.devnull], env=env)
    macros = dict(re.findall(r"^#define (\w+) (.*)$", result.stdout, re.MULTILINE))
    if result.returncode != 0 or "__GNUC__" not in macros:
        raise ConfigError(
            f"{shlex.join(command)} does not work as a {language.upper()} compiler",
            *result.stderr.strip().splitlines()[-3:],
            fix=f"set {variable} to GCC or Clang",
        )
    clang = "__clang__" in macros
    parts = ("__clang_major__", "__clang_minor__") if clang else ("__GNUC__", "__GNUC_MINOR__")
    behind = re.findall(r'^(?:COLLECT_GCC=(.+)| "([^"]+)" -cc1| (/\S+) -E)', result.stderr, re.M)
    linker = process.attempt([*command, "-print-prog-name=ld"], env=environ).stdout.strip()
    names = [*command, *("".join(groups) for groups in behind), linker]
    programs = [path for name in names if (path := process.which(name, environ))]
    banner = process.attempt([*command, "--version"], env=env).stdout
    linker_manual = process.attempt([*command, "-Wl,--help"], env=environ).stdout
    answer = {
        "family": "clang" if clang else "gcc",
        "version": ".".join(macros[part] for part in parts),
        "identity": files.fingerprint(banner, command[1:], [files.sha256(p) for p in programs]),
        "lists_link_inputs": "--dependency-file" in linker_manual,
    }
    return Findings(answer, programs)
