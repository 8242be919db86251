"""Compiles and links with the headers that offer ATen's spelling on the stable ABI."""

import fcntl
import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from opforge.aten import SUPPORT, SUPPORT_OPTIONS
from opforge.base import files, process
from opforge.base.context import Environ
from opforge.base.errors import BuildError, OpforgeError
from opforge.base.log import some
from opforge.cxx.command import Command, words_of
from opforge.inputs import state
from opforge.inputs.record import Record, keep_newest
from opforge.launcher import lacks
from opforge.launcher.settings import SUPPORT_ENDING, LaunchSettings, Outcome
from opforge.toolchain.compiler import Compiler

# Each brings more, and compiles more slowly.
_LEVELS = (
    (),
    ("-DOPFORGE_ATEN_ALL_HEADERS",),
    ("-DOPFORGE_ATEN_ALL_HEADERS", "-DOPFORGE_ATEN_PYBIND11"),
)
_NO_PYTHON = re.compile("Python.h.*(No such file|not found)")
_OUR_NAMES = re.compile(rb"7opforge4aten|B7opforge|_ZN3c106detail(4fail|7warn_at|4join)")
_MARKS = (
    _OUR_NAMES,
    re.compile(rb"7opforge4aten9BoundCall"),  # pybind11 itself
    re.compile(rb"\0(GOMP_parallel|__kmpc_fork|pthread_create\0|_ZNSt6thread15_M_start)"),
)
# They would wait for Python's lock, which pybind11 holds while it waits for them.
_OWN_THREADS = "threads of your own beside pybind11's classes or objects; use at::parallel_for"
_TAKES_SMALL_MODULE = re.compile(
    rb"\0_Z(?![LZ]|N?K?(?:8pybind11|7opforge|St|9__gnu|3c10))\w*17opforge_functions7module_E"
)
_SHARED_WITH_THE_SUPPORT = re.compile(r"-m.*|-B|-fsanitize.*|--?(stdlib|i?sysroot|target|gcc-.*)")
# These passes take a quarter of GCC's time on the support, and make no call quicker.
_SLOW_PASSES = "tree-pta tree-fre tree-dominator-opts tree-dse tree-sra dse forward-propagate"
_QUICKER_GCC = ["--param=ggc-min-heapsize=1310720", *(f"-fno-{p}" for p in _SLOW_PASSES.split())]
_MOST_SUPPORT_OBJECTS = 60  # files; each object has two beside it


def compile_with_least(
    words: list[str],
    execute: Callable[[list[str]], Outcome],
    settings: LaunchSettings,
    notes: dict[str, Any],
    environ: Environ,
) -> Outcome:
    """`notes` remember what the file has turned out to need."""
    words = [*words, *(["-DOPFORGE_ATEN_SMALL_BINDINGS"] if settings.replaces_aten else [])]
    failure: Outcome | None = None
    for level in range(notes["aten_level"], len(_LEVELS)):
        status, messages, read = outcome = execute([*words, *_LEVELS[level]])
        if status == 0 and _shares_small_module(Command(words).output, environ):
            continue
        if not 0 < status < 128:
            notes["aten_level"] = level
            return outcome
        if lacking := lacks.summary(messages, settings):
            return status, lacking, read
        if failure is None or not _NO_PYTHON.search(messages):
            failure = outcome
        if not lacks.uses_our_headers(words, settings):
            break
    assert failure
    return failure


def _shares_small_module(output: str, environ: Environ) -> bool:
    """Another file that fills the same module may need pybind11 itself, and then all do."""
    data = Path(output).read_bytes() if os.path.isfile(output) else b""
    if b"PyInit_" in data and _TAKES_SMALL_MODULE.search(data):  # its own functions do not count
        needed = process.attempt(["nm", "-u", output], env=environ).stdout.split()
        data = "\0".join(needed).encode()
    return bool(_TAKES_SMALL_MODULE.search(data))


def link(
    command: Command,
    execute: Callable[[list[str]], tuple[int, str]],
    compiler: Compiler,
    settings: LaunchSettings,
    environ: Environ,
) -> tuple[int, str]:
    """With the support object, if an object uses the headers."""
    inputs = (item.value for item in command.expanded(os.getcwd()) if not item.name)
    objects = (p for p in inputs if p.endswith((".o", ".obj", ".a")) and os.path.isfile(p))
    contents = (Path(path).read_bytes() for path in objects)
    found = {kind for data in contents for kind in _MARKS if kind.search(data)}
    if found == {*_MARKS}:
        return 1, f"{os.path.basename(command.output)}: error: {lacks.MARK} {_OWN_THREADS}\n"
    is_used = _OUR_NAMES in found
    words = _with_support(command, compiler, settings, environ) if is_used else command.words
    status, messages = execute(words)
    if not status and (is_used or settings.replaces_aten) and (mixed := _mixing(command, environ)):
        return 1, mixed
    return status, messages


def _with_support(
    command: Command, compiler: Compiler, settings: LaunchSettings, environ: Environ
) -> list[str]:
    options = words_of(i for i in command.arguments if _SHARED_WITH_THE_SUPPORT.fullmatch(i.name))
    early = [_support_object([*command.program, *options], compiler, settings, environ)]
    words = command.words
    if command.output.endswith((".dll", ".pyd", ".exe")):
        return [*command.program, *early, *words[len(command.program) :]]  # before all libraries
    # Some releases of torch export parts of the C++ library, which must not be taken from there.
    early += [] if command.has("-stdlib", "-static-libstdc++", "-nostdlib") else ["-lstdc++"]
    place = next((i for i, word in enumerate(words) if "-ltorch" in word), len(words))
    # torch has inline functions of the same names, which may be of another release.
    late = [
        f"-L{settings.torch}/lib",
        "-ltorch_cpu",
        "-ldl",
        "-pthread",
        "-Wl,-Bsymbolic-functions",
    ]
    return [*words[:place], *early, *words[place:], *late]


def _mixing(command: Command, environ: Environ) -> str:
    """After a link: an error if its result needs torch's C++ functions, or else nothing."""
    nm = process.attempt([*command.program, "-print-prog-name=nm"], env=environ).stdout.strip()
    needed = process.attempt([nm, "-DuC", "--format=posix", command.output], env=environ).stdout
    names = re.findall(r"(?m)^(?:\w+ for )?((?:at|c10|caffe2|torch)::[\w:~]+).* U *$", needed)
    if not names:
        return ""
    name = os.path.basename(command.output)
    return (
        f"{name}: error: {lacks.MARK} {some(sorted({*names}))}; "
        "compile every object of this library here, and link none that was built against ATen\n"
    )


def start_support(compiler: Compiler, settings: LaunchSettings, environ: Environ) -> None:
    """In the background, so that the first link need not wait. That one reports any failure."""

    def run() -> None:
        with suppress(OpforgeError, OSError):
            _support_object(compiler.command, compiler, settings, environ)

    if settings.replaces_aten and compiler.identity:
        threading.Thread(target=run).start()


def _support_object(
    driver: list[str], compiler: Compiler, settings: LaunchSettings, environ: Environ
) -> str:
    """One process compiles it for all projects, and the others wait for that one."""
    headers = Path(settings.aten_headers).resolve()
    options = [word for word in driver if word.startswith("-")]
    key = state.fingerprint(headers.name, compiler.identity, options)
    file = headers.with_name("objects") / f"{key}{SUPPORT_ENDING}"
    file.parent.mkdir(exist_ok=True)
    with open(file.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        record = Record.load(file.with_suffix(".record"))
        if record is None or state.Checker().changes(record.rows):
            words = [*driver, f"@{SUPPORT_OPTIONS}", "-I.", "-isystem", f"{settings.torch}/include"]
            words.append(f"-ffile-prefix-map={settings.torch}/=torch/")
            words += _QUICKER_GCC if compiler.family == "gcc" else []
            with files.replacing(file) as partial:
                result = process.attempt(
                    [*words, "-c", SUPPORT, "-o", partial], cwd=headers, env=environ
                )
                if result.returncode:
                    raise BuildError(
                        "opforge's support for ATen's spelling does not compile with this torch",
                        *result.stderr.splitlines()[:20],
                        fix="upgrade opforge, or build with an older torch",
                    )
            Record("", [state.describe(state.CONTENT, str(file))]).save(file.with_suffix(".record"))
            keep_newest(file.parent, _MOST_SUPPORT_OBJECTS)
    return str(file)
