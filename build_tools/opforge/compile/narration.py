"""Tells which step has run and, under `--explain`, why."""

from pathlib import Path

from opforge.base import log
from opforge.compile.cmake.lists import OUTPUT_FOLDER
from opforge.compile.ninja.manifest import Step
from opforge.compile.staleness.reasons import Reason

_WIDE_LEVELS = ("avx2", "avx512")


class Narrator:
    def __init__(self, folder: Path, root: Path, explain: bool) -> None:
        self._folder, self._root, self._explain = folder, root, explain
        self._steps: dict[str, Step] = {}
        self._reasons: dict[str, Reason] = {}
        self._ended: dict[str, Step] = {}

    def expect(self, step: Step, reason: Reason) -> None:
        self._reasons[step.outputs[0]] = reason

    def follow(self, steps: list[Step]) -> None:
        self._steps = {step.outputs[0]: step for step in steps}

    def step_ended(self, count: str, description: str) -> None:
        """`description` is CMake's: "Building CXX object PATH", "generate NAME" and the like."""
        name = description.partition(" object ")[2] or description.rpartition(" ")[2]
        if name.startswith("'"):  # ninja has quoted it for the shell
            name = name[1:-1].replace("'\\''", "'")
        path = f"{self._folder}/{name}"
        step = self._steps.get(path) or self._steps.get(f"{path}.stamp")
        if step is None:
            self.announce(f"[{count}] {description}", Reason("CMakeLists.txt asks for it"))
            return
        self.announce(f"[{count}] {self._title(step) or description}", self._reason(step))
        self._ended |= dict.fromkeys(step.outputs, step)

    def announce(self, title: str, reason: Reason) -> None:
        if self._explain:
            log.say(f"  {title}: {f'{self.name(reason.path)} {reason.text}'.lstrip()}")
        else:
            log.progress(title)

    def name(self, path: str) -> str:
        return path.removeprefix(f"{self._folder}/").removeprefix(f"{self._root}/")

    def _reason(self, step: Step) -> Reason:
        if reason := self._reasons.pop(step.outputs[0], None):
            return reason
        for path in step.inputs:
            if (earlier := self._ended.get(path)) and earlier.kind == "compile":
                return Reason("was compiled", earlier.inputs[0])
            if earlier:
                return Reason("was built anew", path)
        touched = "" if step.kind == "compile" else ", or an input was touched"
        return Reason(f"its command changed{touched}")

    def _title(self, step: Step) -> str | None:
        if step.kind == "link":
            return f"link {self.name(step.outputs[0]).removeprefix(f'{OUTPUT_FOLDER}/')}"
        if step.kind == "compile":
            levels = [f" ({name})" for name in _WIDE_LEVELS if f".{name}.dir/" in step.outputs[0]]
            return f"compile {self.name(step.inputs[0])}{''.join(levels)}"
        return None
