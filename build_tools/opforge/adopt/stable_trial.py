"""Tries a setup.py's sources on the stable ABI, with the compilers' front ends alone."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from opforge.aten import folder
from opforge.base import files, process
from opforge.base.context import Environ
from opforge.cxx.command import DEPFILE_OPTIONS
from opforge.launcher import aten
from opforge.launcher.settings import LaunchSettings, Outcome
from opforge.plan.abi import STABLE
from opforge.setup_py.description import CompilerCall
from opforge.setup_py.simulation.simulator import TOOLKIT_AS_SHOWN
from opforge.toolchain import accelerators, resources
from opforge.toolchain.target import Target


def verdict(calls: list[CompilerCall], root: Path, target: Target, environ: Environ) -> str:
    """`calls` are the compiles of its runs without CUDA and with it."""
    torch, cuda = target.torch, accelerators.USUAL
    nvcc = cuda.locate_compiler(target, environ) if cuda.version_in(torch) else None
    sources = {call.path(call.command.source): call for call in reversed(calls)}
    tried = [
        call for call in sources.values() if nvcc or TOOLKIT_AS_SHOWN not in str(call.command.words)
    ]
    with files.scratch_folder() as scratch:
        standard = STABLE.cxx_standard(torch)
        headers = str(folder.prepared(torch, standard, environ, scratch))
        settings = LaunchSettings("", str(root), torch.prefix, "", [], [], headers, True)

        def errors_of(call: CompilerCall) -> str:
            def execute(words: list[str]) -> Outcome:
                result = process.attempt(words, cwd=root, env=environ)
                return result.returncode, result.stderr, []

            words = _checking(call, settings, nvcc, scratch / f"{id(call)}.o")
            status, messages, _ = aten.compile_with_least(
                words, execute, settings, {"aten_level": 0}, environ
            )
            return "\n".join(re.findall(".*error.*", messages)[:5] or [messages]) if status else ""

        pool = ThreadPoolExecutor(resources.measure().cores)
        errors = next(filter(None, pool.map(errors_of, tried)), "")
        pool.shutdown(cancel_futures=True)
    if errors:
        return f"They do not compile there as they are:\n{errors.replace(f'{root}/', '')}"
    if untried := len(sources) - len(tried):
        return f"{len(tried)} fit. To try the other {untried}, migrate with nvcc and a CUDA torch."
    return "They fit. With USE_STABLE_ABI=1, one wheel serves every torch from 2.10."


def _checking(
    call: CompilerCall, settings: LaunchSettings, nvcc: str | None, output: Path
) -> list[str]:
    command, toolkit = call.command, os.path.dirname(os.path.dirname(nvcc or ""))
    kept = command.without("-o", "-gencode", "-arch", *DEPFILE_OPTIONS)[len(command.program) :]
    words = [call.path(word) if word == command.source else word for word in kept]
    start = (
        [nvcc, "--fdevice-syntax-only"]
        if nvcc and command.is_nvcc
        else [*command.program, "-fsyntax-only"]
    )
    options = [f"-I{settings.aten_headers}", folder.FOR_OLDEST_TORCH, "-o", str(output)]
    return [*start, *options, *(word.replace(TOOLKIT_AS_SHOWN, toolkit) for word in words)]
