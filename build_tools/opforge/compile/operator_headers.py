"""Spares the files that a change to ops.yaml does not concern, though they include its headers.

Such a header is a list of declarations, and one that a file never names cannot change its object.
"""

import json
import os
import re

from opforge.codegen import edges
from opforge.compile.records import StepRecords
from opforge.compile.steps import Step
from opforge.cxx import includes
from opforge.inputs import state
from opforge.plan.model import BuildPlan

_WORD = re.compile(r"[A-Za-z_]\w*")
# As codegen/operators/cpp.py writes one: perhaps a namespace, then a comment, then the function.
_DECLARATION = re.compile(r"(?:namespace ([\w:]+) \{\n)?(?:///.*\n)+.*?(\w+)\((?:\n|\))")


class OperatorHeaderWatch:
    def __init__(self, plan: BuildPlan, steps: list[Step], records: StepRecords) -> None:
        """Make it after the stale outputs are discarded, and before the headers are generated."""
        self._plan, self._records = plan, records
        paths = [f"{plan.build_dir}/{name}" for name in edges.operator_headers(plan.project)]
        self._old = {path: includes.read(path) for path in paths}
        self._objects = [s for s in steps if s.kind == "compile" and os.path.exists(s.main_output)]
        makers = (step for step in steps if not self._old.keys().isdisjoint(step.outputs))
        is_stale = any(not os.path.exists(step.main_output) for step in makers)
        # A project's own CMake code may read the headers in ways that no step shows.
        self.may_change = bool(self._objects) and is_stale and not plan.project.settings.cmake

    def spare_unconcerned(self) -> None:
        """Once the generators have run: such an object then counts as built from the new text."""
        folder = self._plan.build_dir
        entries = json.loads((folder / "compile_commands.json").read_bytes())
        commands = {os.path.normpath(folder / item["output"]): item["command"] for item in entries}
        new = {path: includes.read(path) for path in self._old}
        changed = {path for path in new if new[path] != self._old[path]}
        for step in self._objects if changed else ():
            command, record = commands.get(step.main_output, " -g"), self._records.of(step)
            # Debug information has the header's line numbers.
            if record is None or re.search(r" -(g(?!en|0)|G)|-fsanitize|-coverage", command):
                continue
            read = state.files_in(record.rows).keys() - {step.main_output}
            libraries = (f"{folder}/torch/", *self._plan.toolchain.cxx.include_folders)
            own = (path for path in read - new.keys() if not path.startswith(libraries))
            text = "\n".join([command.replace(" -D", "\n#define "), *map(includes.read, own)])
            spared = {path for path in changed if _is_ignored(text, self._old[path], new[path])}
            record.rows = state.settled(record.rows, spared.__contains__, {})
            self._records.save(step, record)


def _is_ignored(text: str, old: str, new: str) -> bool:
    """Whether code with this text names none of the declarations that differ."""
    blocks = {*old.split("\n\n")} ^ {*new.split("\n\n")}
    declarations = [match for block in blocks if (match := _DECLARATION.match(block))]
    if len(declarations) != len(blocks):
        return False
    scopes = {name for match in declarations for name in _WORD.findall(match[1] or "")}
    in_both = {*_WORD.findall(old)} & {*_WORD.findall(new)}
    names = {match[2] for match in declarations} | (scopes - in_both)
    words, macros = {*_WORD.findall(text)}, re.findall(r"#\s*define\s+(\w+)", text)
    may_paste = "##" in text and any(n.startswith(w) or n.endswith(w) for n in names for w in words)
    is_redefined = not {*_WORD.findall(" ".join(blocks))}.isdisjoint(macros)
    return names.isdisjoint(words) and not may_paste and not is_redefined
