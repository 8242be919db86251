"""Spares the files that a change to ops.yaml does not concern, though they include its headers.

Such a header is a list of declarations, and one that a file never names cannot change its object.
"""

import os
import re
from collections.abc import Iterator

from opforge.codegen import edges
from opforge.compile.cmake import commands
from opforge.compile.staleness.directives import text_of
from opforge.compile.staleness.ledger import Ledger
from opforge.compile.steps import Reason, Step
from opforge.plan.model import BuildPlan

_WORD = re.compile(rb"[A-Za-z_]\w*")
# As codegen/operators/cpp.py writes one: perhaps a namespace, then a comment, then the function.
_DECLARATION = re.compile(rb"(?:namespace ([\w:]+) \{\n)?(?:///.*\n)+.*?(\w+)\((?:\n|\))")


class OperatorHeaderWatch:
    def __init__(
        self,
        plan: BuildPlan,
        steps: list[Step],
        changed: set[str],
        ledger: Ledger,
        system_folders: list[str],
    ) -> None:
        """Make it after the stale outputs are discarded, and before the headers are generated."""
        self._plan, self._ledger, self._system_folders = plan, ledger, system_folders
        paths = [f"{plan.build_dir}/{name}" for name in edges.operator_headers(plan.project)]
        self._old = {p: text_of(p) for p in paths if p in ledger.entries and p not in changed}
        self._readers = [
            step
            for step in steps
            if step.kind == "compile"
            and not self._old.keys().isdisjoint(step.inputs)
            and os.path.exists(step.main_output)
        ]
        makers = (step for step in steps if not self._old.keys().isdisjoint(step.outputs))
        is_stale = any(not os.path.exists(step.main_output) for step in makers)
        # A project's own CMake code may read the headers in ways that no step shows.
        self.may_change = bool(self._readers) and is_stale and not plan.project.settings.cmake

    def concerned(self, steps: list[Step]) -> Iterator[tuple[Step, Reason]]:
        """Once the generators have run: the compiles that what they wrote may change."""
        others = self._ledger.changed() - self._old.keys()
        for step in steps:
            if (
                step.kind == "compile"
                and not others.isdisjoint(step.inputs)
                and os.path.exists(step.main_output)
            ):
                yield step, Reason("was built anew", min(others.intersection(step.inputs)))
        command_of = commands.by_object(self._plan.build_dir)
        for header, old in self._old.items():
            new = text_of(header)
            for step in self._readers if new != old else ():
                command = command_of.get(step.main_output, " -g")
                # Debug information has the header's line numbers.
                is_spared = not re.search(r" -(g(?!en|0)|G)|-fsanitize|-coverage", command)
                if header in step.inputs and not (
                    is_spared and self._ignores(step, command, old, new)
                ):
                    yield step, Reason("was built anew", header)

    def accept(self) -> None:
        """Once the concerned objects are discarded, the others count as built from the new text."""
        self._ledger.renew(self._old)

    def _ignores(self, step: Step, command: str, old: bytes, new: bytes) -> bool:
        blocks = {*old.split(b"\n\n")} ^ {*new.split(b"\n\n")}
        declarations = [match for block in blocks if (match := _DECLARATION.match(block))]
        if len(declarations) != len(blocks):
            return False
        scopes = {name for match in declarations for name in _WORD.findall(match[1] or b"")}
        in_both = {*_WORD.findall(old)} & {*_WORD.findall(new)}
        names = {match[2] for match in declarations} | (scopes - in_both)
        libraries = tuple(f"{f}/" for f in (self._plan.build_dir / "torch", *self._system_folders))
        own = (p for p in step.inputs if p not in self._old and not p.startswith(libraries))
        text = b"\n".join(
            [re.sub(rb" -D", b"\n#define ", os.fsencode(command)), *map(text_of, own)]
        )
        words, macros = {*_WORD.findall(text)}, re.findall(rb"#\s*define\s+(\w+)", text)
        may_paste = b"##" in text and any(
            n.startswith(w) or n.endswith(w) for n in names for w in words
        )
        is_redefined = not {*_WORD.findall(b" ".join(blocks))}.isdisjoint(macros)
        return names.isdisjoint(words) and not may_paste and not is_redefined
