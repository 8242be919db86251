"""Asks the user's Python where a package is, and imports it in a process that may die of it."""

import json
import signal
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opforge.base import files, process
from opforge.base.context import Environ
from opforge.base.errors import ConfigError
from opforge.runtime.installation import Installation, InstalledTorch

TIMEOUT_SECONDS = 120
_MOST_LINES = 8


class PythonInfo(NamedTuple):
    executable: str
    version: str
    module_suffix: str
    search_path: list[str]
    torch: InstalledTorch | None
    location: Path | None
    """The folder of the package, or the file of the module."""


class ImportFailure(NamedTuple):
    text: str
    where: str
    missing: str
    """The module that was not found, if that was the error."""
    cause: str
    """The error that led to this one."""
    hiding: str = ""
    """A file of the user's that was imported in the place of another module."""


class Crash(NamedTuple):
    status: int
    """Negative for a signal."""
    library: str | None
    """The one that was being loaded."""
    output: str = ""

    @property
    def is_hang(self) -> bool:
        return self.status == -signal.SIGALRM or "Timeout (" in self.output

    def __str__(self) -> str:
        if self.is_hang:
            return f"does not finish in {TIMEOUT_SECONDS} s"
        if self.status >= 0:
            return f"ends Python with the exit status {self.status}"
        names = {number.value: number.name for number in signal.Signals}
        return f"kills Python with {names.get(-self.status, f'signal {-self.status}')}"


class ImportTrial(NamedTuple):
    failure: ImportFailure | Crash | None
    """That of the package's import."""
    torch_failure: ImportFailure | Crash | None
    attempts: Mapping[str, str]
    """The error of each library that the import tried to load; empty if it loaded."""
    loaded_alone: Mapping[str, str | Crash]
    """The same for the libraries that it left alone."""
    in_use: Sequence[str]
    """The programs and libraries in the process, once the package and torch were imported."""
    gpus: Sequence[str]
    torch_code: Sequence[str]
    """The architectures that torch has code for, as in "sm_90"."""


class Interpreter(NamedTuple):
    executable: str
    environ: Environ
    is_active: bool
    """Whether it is the `python` of the user's shell."""
    without: str | None = None
    """A folder to leave off its path."""

    def locate(self, module: str | None) -> PythonInfo:
        answer, _, output = self._run_script(imports=False, module=module)
        if not answer:
            raise ConfigError(
                f"{self.executable} is no working Python 3.9 or newer",
                *output.splitlines()[-1:],
                fix="choose another with --python",
            )
        answer["torch"] = InstalledTorch.read(answer["torch"])
        answer["location"] = Path(answer["location"]) if answer["location"] else None
        return PythonInfo(**answer)

    def installation(
        self, name: str, folder: Path | None, record: Mapping[str, Any], seen: PythonInfo
    ) -> Installation:
        facts = (seen.torch, seen.executable, seen.module_suffix, seen.search_path)
        return Installation(name, folder, record, *facts, is_active=self.is_active)

    def try_import(self, module: str | None, libraries: Iterable[Path] = ()) -> ImportTrial:
        """Imports the module and then torch, and loads each library that is not loaded yet."""
        paths = [str(path.resolve()) for path in libraries]
        trial = self._import(module, paths)
        is_absent = isinstance(why := trial.torch_failure, ImportFailure) and why.missing == "torch"
        if module and (isinstance(trial.failure, Crash) or (why and not is_absent)):
            # A process in which an import has gone so wrong can tell nothing of torch.
            again = self._import(None, paths)
            return again._replace(failure=trial.failure, attempts=trial.attempts)
        return trial

    def _import(self, module: str | None, libraries: list[str]) -> ImportTrial:
        answer, status, output = self._run_script(
            imports=True, module=module, libraries=libraries, seconds=TIMEOUT_SECONDS
        )
        status = -signal.SIGALRM if answer.get("is_interrupted") else status
        crash = Crash(status, answer.get("loading"), _crash_output(output))

        def outcome(step: str, key: str) -> ImportFailure | Crash | None:
            if answer.get("step", "package") == step:
                return crash
            return ImportFailure(**answer[key]) if answer.get(key) else None

        alone = answer.get("loaded_alone", {}).items()
        return ImportTrial(
            failure=outcome("package", "failure"),
            torch_failure=outcome("torch", "torch_failure"),
            attempts=answer.get("attempts", {}),
            loaded_alone={
                path: Crash(-how, path) if isinstance(how, int) else how for path, how in alone
            },
            in_use=answer.get("in_use", ()),
            gpus=answer.get("gpus", ()),
            torch_code=answer.get("torch_code", ()),
        )

    def _run_script(self, **question: object) -> tuple[dict[str, Any], int, str]:
        with files.scratch_folder() as scratch:
            asked, answer, output = (scratch / n for n in ("question", "answer", "output"))
            asked.write_text(json.dumps({**question, "without": self.without}))
            output.touch()
            script = Path(__file__).with_name("observe_import.py")
            command: process.Command = [self.executable, "-B", script, asked, answer, output]
            result = process.attempt(command, env=self.environ)
            said = json.loads(answer.read_bytes()) if answer.exists() else {}
            return said, result.returncode, result.stderr + output.read_text(errors="replace")


def _crash_output(output: str) -> str:
    """What the process said as it died, and the innermost lines of Python that are the user's."""
    lines = [line.strip() for line in output.splitlines()]
    frames = [line for line in lines if line.startswith('File "')]
    plumbing = ("<frozen ", "/observe_import.py", "/ctypes/__init__.py")
    own = [line for line in frames if not any(text in line for text in plumbing)]
    of_dump = (
        "File ",
        "Extension modules:",
        "Current thread ",
        "Thread 0x",
        "Stack (",
        "Binary file ",
    )
    words = [line for line in lines if line and not line.startswith(of_dump)]
    return "\n".join([*words[-_MOST_LINES:], *own[:3]])
