"""Tells which step has run and, under `--explain`, why."""

import os
import re
import time

from opforge.base.log import Logger
from opforge.codegen import translation
from opforge.compile.cmake.lists import OUTPUT_FOLDER
from opforge.compile.steps import Reason, Step
from opforge.plan.model import BuildPlan

_FOLDER_OF_LINKS = rf"^({OUTPUT_FOLDER}|build/lib\.[^/]+)/"


class Narrator:
    def __init__(self, plan: BuildPlan, log: Logger, *, explain: bool) -> None:
        self._folder, self._root = plan.build_dir, plan.project.root
        self._log, self._explain = log, explain
        self._has_own_cmake = plan.project.settings.cmake is not None
        self._wider_levels = [level.name for level in plan.target.platform.instruction_sets[1:]]
        self._steps: dict[str, Step] = {}
        self._reasons: dict[str, Reason] = {}
        self._commands: dict[str, str] = {}
        self.ended: dict[str, Step] = {}
        """By each of their outputs."""
        self._started = time.monotonic()
        self.count = ""
        """Such as 3/8, for the last step that has ended."""

    def expect(self, step: Step, reason: Reason, *, unless_known: bool = False) -> None:
        if not (unless_known and step.main_output in self._reasons):
            self._reasons[step.main_output] = reason
        self._steps[step.main_output] = step

    def follow(self, steps: list[Step], commands: dict[str, str]) -> None:
        self._commands, self.count = commands, ""
        self._steps = {step.main_output: step for step in steps}

    def step_ended(self, count: str, description: str) -> None:
        """`description` is CMake's: "Building CXX object PATH", "generate NAME" and the like."""
        name = description.partition(" object ")[2] or description.rpartition(" ")[2]
        if name.startswith("'"):  # ninja has quoted it for the shell
            name = name[1:-1].replace("'\\''", "'")
        path = f"{self._folder}/{name}"
        step = self._steps.get(path) or self._steps.get(f"{path}.stamp")
        step = step or self._steps.get(f"{self._folder}/project/{name}")  # of its own CMake code
        if step is None:
            self.announce(f"[{count}] {description}", Reason("CMakeLists.txt asks for it"))
            return
        title = description if step.kind == "generate" else ""
        self.end(count, step, self._commands.get(step.main_output, ""), title)

    def end(self, count: str, step: Step, command: str, title: str = "") -> None:
        self.count = count
        self.announce(f"[{count}] {title or self.title(step)}{self._left()}", self._reason(step))
        self._log.command(command)
        self.ended |= dict.fromkeys(step.outputs, step)

    def _left(self) -> str:
        """In a long build, at the pace so far."""
        (done, total), spent = map(int, self.count.split("/")), time.monotonic() - self._started
        minutes = round(spent / done * (total - done) / 60)
        return (
            f" (about {minutes} min left)" if spent > 60 and minutes and not self._explain else ""
        )

    def still_running(self, output: str, seconds: float) -> bool:
        """Say so, unless this step has ended."""
        step = self._steps.get(output)
        if step is None or step.main_output in self.ended:
            return False
        count = f"[{self.count}] " if self.count else ""
        self._log.progress(f"{count}{seconds:.0f} s: {self.title(step)}")
        return True

    def announce(self, title: str, reason: Reason) -> None:
        if self._explain:
            self._log.say(f"  {title}: {f'{self.name(reason.path)} {reason.text}'.lstrip()}")
        else:
            self._log.progress(title)

    def name(self, path: str) -> str:
        if (built := path.removeprefix(f"{self._folder}/")) != path:
            return translation.original_of(built)
        return path.removeprefix(f"{self._root}/")

    def _reason(self, step: Step) -> Reason:
        reason = self._reasons.pop(step.main_output, None)
        if reason and reason.path not in self.ended:
            return reason
        for path in [reason.path] if reason else step.inputs:
            if (earlier := self.ended.get(path)) and earlier.kind == "compile":
                return Reason("was compiled", earlier.source)
            if earlier:
                is_copy = path.startswith(f"{self._folder}/{translation.FOLDER}/")
                return Reason("changed" if is_copy else "was built anew", path)
        is_sure = step.kind == "compile" and not self._has_own_cmake
        touched = "" if is_sure else ", or an input was touched"
        return Reason(f"its command changed{touched}")

    def title(self, step: Step) -> str:
        if step.kind == "link":
            return f"link {re.sub(_FOLDER_OF_LINKS, '', self.name(step.outputs[-1]))}"
        if step.kind == "compile":
            output = step.main_output
            levels = [f" ({name})" for name in self._wider_levels if f".{name}.dir/" in output]
            return f"compile {self.name(step.source)}{''.join(levels)}"
        return f"generate {os.path.basename(step.main_output).removesuffix('.stamp')}"
