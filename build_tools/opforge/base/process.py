"""The one place that starts other programs. No command goes through a shell.

`subprocess` is imported on use, because a rebuild with nothing to do starts no program.
"""

import os
import shlex
import shutil
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

from opforge.base.context import Environ
from opforge.base.errors import BuildError

if TYPE_CHECKING:
    import subprocess

Command = Sequence[str | Path]

WITHOUT_WORKING_FOLDER = "import sys; sys.path[:] = filter(None, sys.path)"
"""To start the code of `python -c` with."""

_TAIL_LINES = 40
_SECONDS_TO_STOP = 5


def tool_module(module: str, python: str = sys.executable) -> list[str]:
    """The command that runs a module of this copy of opforge, installed or not."""
    return [python, "-B", str(Path(__file__).with_name("launch.py")), module]


def python_module(module: str) -> list[str]:
    """Like `python -P -m`, which Python 3.10 lacks: no file of the working folder is imported."""
    run = f"runpy.run_module({module!r}, run_name='__main__', alter_sys=True)"
    return [sys.executable, "-c", f"{WITHOUT_WORKING_FOLDER}; import runpy; {run}"]


def which(program: str, environ: Environ) -> str | None:
    return shutil.which(program, path=environ.get("PATH", os.defpath))


def first_on_path(programs: Iterable[str], environ: Environ) -> str | None:
    """The absolute path of the first of these programs that exists."""
    found = next(filter(None, (which(program, environ) for program in programs)), None)
    return os.path.abspath(found) if found else None


def for_other_python(environ: Environ, **extra: str) -> dict[str, str]:
    """The variables for another Python, which must not see the modules of this one."""
    hidden = ("PYTHONPATH", "PYTHONHOME")
    return {name: value for name, value in environ.items() if name not in hidden} | extra


def attempt(
    command: Command, *, env: Environ, cwd: Path | None = None
) -> "subprocess.CompletedProcess[str]":
    """Run quietly and leave the verdict to the caller."""
    import subprocess

    with _started(command, cwd, env, subprocess.PIPE, subprocess.PIPE) as child:
        stdout, stderr = child.communicate()
    return subprocess.CompletedProcess(child.args, child.returncode, stdout, stderr)


def capture(
    command: Command,
    *,
    failure: str,
    fix: str | None = None,
    cwd: Path | None = None,
    env: Environ,
) -> str:
    """Run quietly and return the standard output. A failure shows the end of all output."""
    result = attempt(command, cwd=cwd, env=env)
    if result.returncode != 0:
        raise failed(command, (result.stdout + result.stderr).strip().splitlines(), failure, fix)
    return result.stdout


def failed(command: Command, output: list[str], failure: str, fix: str | None) -> BuildError:
    shown = f"command: {shlex.join(map(str, command))}"
    return BuildError(failure, shown, *output[-_TAIL_LINES:], fix=fix)


def stream(
    command: Command,
    on_line: Callable[[str], None] | None = None,
    *,
    cwd: Path | None = None,
    env: Environ,
) -> int:
    """Run and return the exit status. Output goes to `on_line`, or straight to the user."""
    import subprocess

    pipes = (subprocess.PIPE, subprocess.STDOUT) if on_line else (None, None)
    with _started(command, cwd, env, *pipes) as child:
        if on_line and child.stdout:
            for line in child.stdout:
                on_line(line.rstrip("\n"))
        return child.wait()


@contextmanager
def conversation(command: Command, *, cwd: Path, env: Environ) -> Iterator[Callable[[str], str]]:
    """Yields a function that sends one line to the program, and returns its line in reply."""
    import subprocess

    with _started(command, cwd, env, subprocess.PIPE, subprocess.DEVNULL, subprocess.PIPE) as child:

        def ask(line: str) -> str:
            with suppress(BrokenPipeError):
                os.write(cast(IO[str], child.stdin).fileno(), f"{line}\n".encode())
            if reply := child.stdout and child.stdout.readline():
                return reply
            raise BuildError(f"{command[0]} ended early, with the exit status {child.wait()}")

        yield ask
        child.communicate()


@contextmanager
def _started(
    command: Command,
    cwd: Path | None,
    env: Environ,
    stdout: int | None,
    stderr: int | None,
    stdin: int | None = None,
) -> "Iterator[subprocess.Popen[str]]":
    import subprocess

    try:
        child = subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=stdin or (subprocess.DEVNULL if stdout else None),  # pytest --pdb needs it
            stdout=stdout,
            stderr=stderr,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as problem:
        raise BuildError(f"cannot run {command[0]}: {problem.strerror}") from None
    with child:
        try:
            yield child
        finally:
            if child.poll() is None:
                # An interrupt lets ninja stop its compilers and drop half-written outputs.
                child.send_signal(signal.SIGINT)
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_SECONDS_TO_STOP)
                child.kill()
