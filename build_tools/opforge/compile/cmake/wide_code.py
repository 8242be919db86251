"""Finds code for a higher instruction set that would run on a processor which lacks it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from opforge.base import files, process
from opforge.base.context import Environ
from opforge.base.errors import BuildError
from opforge.base.log import some
from opforge.compile.steps import Step
from opforge.cxx import depfile
from opforge.plan.model import BuildPlan, Library
from opforge.project import prebuilt
from opforge.runtime.binaries import demangled

_FUNCTION = re.compile(r"(?m)^\w+ <(.+)>:\n((?:.+\n)*)")
_WIDE_INSTRUCTION = re.compile(r"(?m)^ *\w+:\s+[vk]\w+")  # no other mnemonic starts so
_DEFINED = re.compile(r"(?m)^(\S+) [TW] ")


def refuse_where_it_always_runs(
    plan: BuildPlan, library: Library, link: Step, environ: Environ
) -> None:
    tools, objects = (
        _Binutils(plan, environ),
        [p for p in link.inputs if p.endswith((".o", ".obj"))],
    )
    levels = [
        f"/{library.name}.{level.name}.dir/" for level in plan.target.platform.instruction_sets
    ]
    wide = [path for level in levels[1:] for path in objects if level in path]
    if not wide:
        return
    failure = f"{library.name} would crash on a processor without AVX2 or AVX-512"
    if functions := tools.wide_functions_run_at_load(wide):
        raise BuildError(
            failure,
            f"loading it runs {some(functions)} of its isa-sources",
            fix="make each global there constexpr, or a static variable of a function; "
            "or move it to a file of `sources`",
        )
    # Archives come after the objects, so the linker has chosen a wide copy by then.
    read = (depfile.as_spelled(str(plan.build_dir), p) for p in depfile.of_linker(link.depfile))
    archives = [
        path
        for path in dict.fromkeys((*link.inputs, *read))
        if path.endswith(".a") and "opforge-" not in os.path.basename(path)
        if any(prebuilt.belongs_to(Path(path), top) for top in (plan.project.root, plan.build_dir))
    ]
    narrow = [path for path in objects if path not in wide]
    shared = tools.defined(archives) & tools.defined(wide) if archives else set()
    if shared and (shared := shared - tools.defined(narrow)):
        raise BuildError(
            failure,
            f"a static library would call {some(sorted(map(demangled, shared)), 3)} "
            "as its isa-sources compile it",
            fix="make that an OBJECT or SHARED library, or call no such function from isa-sources",
        )


class _Binutils:
    """Those that belong to the plan's compiler."""

    def __init__(self, plan: BuildPlan, environ: Environ) -> None:
        self._compiler, self._environ = plan.toolchain.cxx.command, environ

    def wide_functions_run_at_load(self, objects: Sequence[str]) -> list[str]:
        """A library that exports nothing keeps only its initializers, and what those reach."""
        with files.scratch_folder() as scratch:
            files.write_if_changed(scratch / "exports", "{ local: *; };")
            options = f"-Wl,--gc-sections,--noinhibit-exec,--version-script={scratch}/exports"
            library = str(scratch / "initializers.so")
            self._run(*self._compiler, "-shared", options, *objects, "-o", library)
            code = self._run(self._find("objdump"), "--disassemble", "--no-show-raw-insn", library)
        found = (name for name, body in _FUNCTION.findall(code) if _WIDE_INSTRUCTION.search(body))
        names = (re.sub("^_GLOBAL__sub_I_", "the initializer of ", name) for name in found)
        return [*dict.fromkeys(map(demangled, names))]

    def defined(self, paths: Sequence[str]) -> set[str]:
        return {*_DEFINED.findall(self._run(self._find("nm"), "--portability", *paths))}

    def _find(self, name: str) -> str:
        return self._run(*self._compiler, f"-print-prog-name={name}").strip()

    def _run(self, *command: str) -> str:
        failure = f"cannot examine the isa-sources with {command[0]}"
        return process.capture(command, failure=failure, env=self._environ)
