"""Finds the cause of a failed build in its output."""

import re
from string import Template
from typing import NamedTuple

from opforge.base.errors import BuildError, CompileError, MissingInputError, disk_full
from opforge.base.log import some
from opforge.launcher import lacks, memory
from opforge.toolchain import accelerators


class Terms(NamedTuple):
    """How one kind of project says things. A fix names them like `$link_flags`."""

    settings: str = "pyproject.toml"
    cxx_flags: str = "cxx-flags"
    link_flags: str = "link-flags"
    include_dirs: str = "include-dirs"
    other_library: str = "`libraries` or link-flags"
    for_torch: str = 'set abi = "aten" for torch\'s C++ API, and torch = true for a test program'
    for_aten: str = 'set abi = "aten" in [tool.opforge]'
    for_python: str = "set python-module = true for its library"
    for_gpu: str = f'give the library when = "{accelerators.USUAL.flag}"'
    for_device_link: str = f'add {accelerators.USUAL.name}-flags = ["-rdc=true"]'


_OWN_TERMS = Terms()
_UNDEFINED = re.compile(
    r"undefined (?:reference to .|(?:hidden )?symbol: )(?:(?:vtable|typeinfo) for )?([\w:]+)"
)
_GONE_FROM_TORCH = r"DeprecatedTypeProperties|AT_CHECK|THC(?:State|eilDiv|udaCheck)"
_FOR_ANOTHER_TORCH = (
    "the sources are for another release of torch: get a newer release of the project, "
    "or build against the torch that it names"
)
_KEPT_BY_OUR_HEADERS = r"DeprecatedTypeProperties|AT_CHECK|THC(?:eilDiv|udaCheck|/THC\.h)"
# How the symbols of the toolchain start, who defines them, and what to do.
_PROVIDERS = (
    (r"GOMP_|omp_|__kmpc_", "the OpenMP runtime", 'add "-fopenmp" to $cxx_flags'),
    (r"__gcov_|__llvm_profile", "the coverage runtime", 'add "--coverage" to $link_flags'),
    (
        r"__(?:[almt]san|ubsan|hwasan|sanitizer)_",
        "a sanitizer's runtime",
        "set USE_ASAN=1 or USE_UBSAN=1, or add the same -fsanitize= option to $link_flags",
    ),
    (r"__atomic_", "libatomic", 'add "-latomic" to $link_flags'),
    (r"pthread_", "the thread library", 'add "-pthread" to $link_flags'),
    (r"dl(?:open|sym|close|error|addr)$", "libdl", 'add "-ldl" to $link_flags'),
    (r"shm_(?:open|unlink)$|timer_create$", "librt", 'add "-lrt" to $link_flags'),
    (
        r"_?Py[A-Z_]|pybind11::",
        "Python",
        "$for_python; a test program cannot link a Python module",
    ),
    (
        r"(?:at|c10|caffe2|torch)::|aoti_torch_|torch_",
        "torch",
        "$for_torch; if that is done, this torch does not export it",
    ),
    (
        r"std::|__cxa_|__cxxabi|__gxx_|_Unwind_|__(?:stack_chk|isoc\d\d)_|__\w+[dt][fi][23]$",
        "the compiler's own libraries",
        "build every object and prebuilt library with the same compiler, and the same -stdlib",
    ),
)


def diagnose(failed: list[str], output: str, terms: Terms = _OWN_TERMS) -> BuildError:
    """`failed` has a line for each step that failed."""
    lacks_file = failed == ["CMake"] or re.search("No such file|file not found", output)
    kind = MissingInputError if lacks_file else CompileError
    unknown = kind("the build failed", fix="correct the first error above")
    return known_cause(failed, output, terms) or unknown


def known_cause(failed: list[str], output: str, terms: Terms) -> BuildError | None:
    error = _cause(failed, re.sub(r"(?m)^ *\d* \|.*", "", output))  # less the quoted sources
    if error and error.fix:
        error.fix = Template(error.fix).safe_substitute(terms._asdict())
    return error


def _cause(failed: list[str], output: str) -> BuildError | None:
    if "No space left on device" in output or "Disk quota exceeded" in output:
        return disk_full()
    if memory.DOES_NOT_FIT in output:
        return BuildError(
            "memory ran out for a single compile",
            *re.findall(f".*{memory.DOES_NOT_FIT}.*", output)[:1],
            fix="give the machine or container more memory or swap, or split that file",
        )
    killed = f"{memory.KILLED}|code=137|out of memory"
    if re.search(f"{killed}|memory exhausted", "\n".join([*failed, output]), re.MULTILINE):
        return BuildError(
            "a compiler was killed, most likely because memory ran out",
            fix="set MAX_JOBS lower, or give the machine or container more memory",
        )
    if re.search(f"error.*(TORCH_TARGET_VERSION|TORCH_STABLE_ONLY|{lacks.MARK})", output):
        return BuildError(
            "the sources use parts of torch that the stable ABI lacks",
            fix="replace those, or build for one torch: turn USE_STABLE_ABI off, or $for_aten",
        )
    if re.search("Python.h.*(No such file|not found)", output):
        return BuildError(
            "a source includes Python.h, which was not found",
            fix="$for_python; if that is done, install Python's headers",
        )
    for accelerator in accelerators.ALL:
        if explained := accelerator.explain_failure(output):
            return explained
    if re.search(
        "relocation truncated to fit|failed to convert GOTPCREL|out of range: -?\\d", output
    ):
        return BuildError(
            "a library's code and data would span more than 2 GiB, more than addresses reach",
            fix="build for fewer GPU architectures, split the library, allocate large arrays at "
            "run time, or compile with -mcmodel=medium",
        )
    if missing := [*dict.fromkeys(_UNDEFINED.findall(output))]:
        return _undefined(missing)
    if library := re.search(r"(?:cannot|unable to) find (?:library )?(-l:?[^\s:]+)", output):
        return MissingInputError(
            f"the linker found no library for {library[1]}",
            fix='install it, or name its folder in $link_flags: "-Lfolder"',
        )
    header = re.search(r"error: '?(.+?)(?:: No such file|' file not found)", output)
    if header and re.match(r"(TH[A-Z]*|ATen|c10|caffe2|torch)/", header[1]):
        return MissingInputError(f"this torch has no header {header[1]}", fix=_instead(header[1]))
    if gone := re.search(rf"error\b.*\b({_GONE_FROM_TORCH})\b", output):
        return CompileError(f"this torch no longer supports {gone[1]} there", fix=_instead(gone[1]))
    if header:
        return MissingInputError(
            f"the build failed: {header[1]} was not found",
            fix="install it, correct its name, or add its folder to $include_dirs",
        )
    return None


def _undefined(symbols: list[str]) -> BuildError:
    for pattern, owner, fix in _PROVIDERS:
        if names := [symbol for symbol in symbols if re.match(pattern, symbol)]:
            return BuildError(f"{some(names)} must come from {owner}", fix=fix)
    return MissingInputError(
        f"declared, but defined nowhere: {some(symbols)}",
        fix="if it is yours, write it with the declared signature, in a file that `sources` "
        "matches; otherwise name its library in $other_library",
    )


def _instead(name: str) -> str:
    if re.fullmatch(_KEPT_BY_OUR_HEADERS, name):
        return "set USE_STABLE_ABI=1, whose headers still have it, or build against an older torch"
    return _FOR_ANOTHER_TORCH
