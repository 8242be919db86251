"""One step of a build, with the files that CMake, the compiler and the linker say it touches."""

from typing import Literal, NamedTuple

StepKind = Literal["configure", "generate", "compile", "link"]


class Step(NamedTuple):
    kind: StepKind
    outputs: list[str]
    inputs: list[str]

    @property
    def main_output(self) -> str:
        """Deleting it makes the step run again."""
        return self.outputs[0]

    @property
    def declares_no_output(self) -> bool:
        """As for a custom target. CMake then makes up an output, which is never written."""
        return self.kind == "generate" and all("/CMakeFiles/" in path for path in self.outputs)

    @property
    def source(self) -> str:
        """The file that a compile step compiles."""
        return self.inputs[0]


class Reason(NamedTuple):
    """Why a step must run."""

    text: str
    path: str = ""
    """The file that `text` speaks of."""
