"""One step of a build, and why it must run."""

from typing import Literal, NamedTuple

from opforge.inputs.record import Record
from opforge.inputs.state import Checker

StepKind = Literal["generate", "compile", "link"]


class Step(NamedTuple):
    kind: StepKind
    outputs: list[str]
    inputs: list[str]
    """Those that are known before it runs."""
    depfile: str = ""
    link_options: str = ""
    """As a shell would get them."""

    @property
    def main_output(self) -> str:
        """Deleting it makes the step run again."""
        return self.outputs[0]

    @property
    def source(self) -> str:
        """The file that a compile step compiles."""
        return self.inputs[0]


class Reason(NamedTuple):
    """Why a step must run."""

    text: str
    path: str = ""
    """The file that `text` speaks of."""


UNFINISHED = Reason("it has no finished result yet")


def reason_to_run(step: Step, record: Record, checker: Checker) -> Reason | None:
    changed = checker.changes(record.rows)
    if inputs := [path for path in changed if path not in step.outputs]:
        return Reason("changed", inputs[0])
    return Reason("is missing or was altered", changed[0]) if changed else None
