"""Runs under the user's Python, as `observe_import.py QUESTION ANSWER OUTPUT`, all of them files.

It may not import opforge, and must work in an old Python. It rewrites the answer before each step
that can kill it. `interpreter.py` reads that.
"""

from __future__ import annotations

import _imp
import ctypes
import faulthandler
import importlib.machinery
import importlib.util
import json
import os
import platform
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_, QUESTION, ANSWER, OUTPUT = sys.argv
answer: dict[str, Any] = {}

SECONDS_TO_CLEAN_UP = 4


def note(**facts: Any) -> None:
    answer.update(facts)
    partial = f"{ANSWER}.{threading.get_native_id()}"  # a package may load in several threads
    with open(partial, "w") as file:
        file.write(json.dumps(answer))
    os.replace(partial, ANSWER)


def locate(module: str | None) -> None:
    """Finds the module and torch, without importing either."""
    parts = module.split(".") if module else []
    spec, torch = parts and importlib.util.find_spec(parts[0]), importlib.util.find_spec("torch")
    for part in parts[1:]:
        if spec and not spec.has_location:  # a namespace package, which others share
            within = list(spec.submodule_search_locations or ())
            spec = importlib.machinery.PathFinder.find_spec(part, within)
    folders = (spec and spec.submodule_search_locations) or ()
    note(
        executable=sys.executable,
        version=platform.python_version(),
        module_suffix=importlib.machinery.EXTENSION_SUFFIXES[0],
        search_path=[os.path.abspath(folder) for folder in sys.path],
        torch=torch and torch.origin,
        location=next(iter(folders), spec.origin) if spec else None,
    )


def watch_loads() -> None:
    """Records each attempt to load a library. Many packages catch its error, and fail later."""

    def watched(load: Callable[..., Any]) -> Callable[..., Any]:
        def call(what: Any, *more: Any) -> Any:
            path, outcome = str(getattr(what, "origin", what)), ""
            note(loading=path)
            try:
                return load(what, *more)
            except (OSError, ImportError) as problem:
                outcome = str(problem)
                raise
            finally:
                attempt = {os.path.realpath(path): outcome} if os.sep in path else {}
                note(loading=None, attempts={**answer.get("attempts", {}), **attempt})

        return call

    vars(_imp)["create_dynamic"] = watched(_imp.create_dynamic)
    vars(ctypes)["_dlopen"] = watched(vars(ctypes)["_dlopen"])


def hiding_file(in_traceback: list[str]) -> str:
    """An imported script of the user's that has the name of a standard or installed module."""
    own = [os.getcwd(), *map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    others = [folder for folder in sys.path if os.path.abspath(folder) not in own]
    loaded = [getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()]]
    for file in (os.path.abspath(f) for f in (*in_traceback, *loaded) if isinstance(f, str)):
        folder, name = os.path.split(file)
        if folder in own and importlib.machinery.PathFinder.find_spec(
            name.partition(".")[0], others
        ):
            return file
    return ""


def try_import(module: str) -> dict[str, str] | None:
    """Imports the module, and returns the failure if there is one."""
    try:
        __import__(module)
    except BaseException as problem:
        frames = traceback.extract_tb(problem.__traceback__)
        named = [frame for frame in frames if frame.filename != __file__ and frame.line]
        return {
            "text": f"{type(problem).__name__}: {problem}".encode(errors="replace").decode(),
            "where": f"{named[-1].filename}, line {named[-1].lineno}" if named else "",
            "missing": (isinstance(problem, ModuleNotFoundError) and problem.name) or "",
            "hiding": hiding_file([frame.filename for frame in named]),
            "cause": str(problem.__cause__ or problem.__context__ or ""),
        }
    return None


def files_in_use() -> list[str]:
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        code = (line.rstrip("\n").split(maxsplit=5) for line in maps)
        return list({fields[-1]: 0 for fields in code if "x" in fields[1] and "/" in fields[-1]})


def load_alone(path: str, seconds: int) -> str | int:
    """Loads it in a child. Returns the error, which is empty if it loads, or the fatal signal."""
    if (child := os.fork()) == 0:
        signal.alarm(seconds)
        with open(f"{ANSWER}.error", "w", errors="replace") as file:
            try:
                ctypes.CDLL(path)
            except OSError as problem:
                file.write(str(problem))
        os._exit(0)
    if os.WIFSIGNALED(status := os.waitpid(child, 0)[1]):
        return os.WTERMSIG(status)
    with open(f"{ANSWER}.error", errors="replace") as file:
        return file.read()


def note_gpus(torch: Any) -> None:
    with suppress(Exception):  # there is none, or torch cannot use it
        if torch.version.cuda:
            devices = range(torch.cuda.device_count())
            note(gpus=["{}.{}".format(*torch.cuda.get_device_capability(i)) for i in devices])
            note(torch_code=torch.cuda.get_arch_list())


def stop_programs() -> None:
    """Interrupts those that the import has started, and lets them remove half-made files."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.killpg(0, signal.SIGINT)
    deadline = time.monotonic() + SECONDS_TO_CLEAN_UP / 2
    with suppress(ChildProcessError):  # none is left
        while time.monotonic() < deadline:
            # The status is left for the code that waits for it.
            if os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                break
            time.sleep(0.01)


def interrupt(*_: object) -> None:
    """Ends an import as Ctrl-C would. After a kill, its lock files would block each later one."""
    faulthandler.dump_traceback(all_threads=False)
    note(is_interrupted=True)
    stop_programs()
    raise KeyboardInterrupt


def examine(module: str | None, libraries: list[str], seconds: int) -> None:
    faulthandler.enable()
    for number in (signal.SIGINT, signal.SIGALRM):
        signal.signal(number, interrupt)
    signal.alarm(seconds)
    faulthandler.dump_traceback_later(seconds + SECONDS_TO_CLEAN_UP, exit=True)  # if it waits in C
    watch_loads()
    for script in os.listdir() if "" in sys.path else ():
        if script.endswith(".py") and script not in ("__main__.py", "os.py", "site.py"):
            sys.modules.pop(script[:-3], None)  # the user's program would get this file instead
    for step, key, name in (("package", "failure", module), ("torch", "torch_failure", "torch")):
        note(step=step)
        note(**{key: name and try_import(name)})
        if answer.get("is_interrupted"):
            return
    signal.alarm(0)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    faulthandler.cancel_dump_traceback_later()
    note(step="libraries")
    note(in_use=files_in_use())
    untried = {*libraries} - {*answer["in_use"], *answer.get("attempts", ())}
    note(loaded_alone={path: load_alone(path, seconds) for path in sorted(untried)}, step="gpus")
    faulthandler.dump_traceback_later(seconds, exit=True)
    note_gpus(sys.modules.get("torch"))


def main() -> None:
    # A program that the import starts may outlive this one, and would hold a pipe open.
    output = os.open(OUTPUT, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(output, stream)
    with open(QUESTION) as file:
        question = json.load(file)
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = ""  # as in `python -c`
    sys.path[:] = [p for p in sys.path if os.path.realpath(p) != question["without"]]
    del sys.argv[1:]
    if question["imports"]:
        os.setsid()  # its programs then form a group with no others in it
        examine(question["module"], question["libraries"], question["seconds"])
        stop_programs()
    else:
        locate(question["module"])
    # The package's threads and exit handlers may clean up, but not for ever.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(SECONDS_TO_CLEAN_UP)


if __name__ == "__main__":
    main()
