"""All that opforge changes in the commands of a setup.py. docs/reference/setup-py.md lists it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from opforge.cxx import flag_paths
from opforge.cxx.command import DEPFILE_OPTIONS, Command, words_of
from opforge.launcher.main import writes_more_files
from opforge.launcher.settings import COMPILER_VARIABLES
from opforge.plan import corrections
from opforge.plan.abi import targeted_torch
from opforge.plan.linking import without_fast_math
from opforge.plan.model import BuildPlan
from opforge.setup_py.description import CompilerCall
from opforge.toolchain.survey import Toolchain

_NOT_STABLE = re.compile(r"(-l|/.*/lib)(c10|c10_cuda|torch_python)(\.so)?")
_OF_NINJA = re.compile(r".*\.o(\.d)?|build\.ninja|\.ninja_\w+")
_BELOW = re.compile(r"-I (?!/|.*\.\.)")
_OF_TORCH = re.compile(r"(-l(:lib)?|.*/lib)(c10|torch)(_\w+)?(\.so\W*)?")


def links_torch(command: Command) -> bool:
    return any(map(_OF_TORCH.fullmatch, command.words))


def corrected(written: list[str], toolchain: Toolchain, origin: str) -> tuple[Command, list[str]]:
    """With a sentence for each change."""
    command = Command(written)
    headers = os.path.realpath(f"{toolchain.target.torch.prefix}/include")
    sees_torch = headers in map(os.path.realpath, command.values("-I", "-isystem"))
    is_stable = re.search("TORCH_(TARGET_VERSION|STABLE_ONLY)", " ".join(command.values("-D")))
    words, notes = corrections.corrected(
        words_of(command.arguments), toolchain, origin, uses_aten=sees_torch and not is_stable
    )
    return Command([*command.program, *words]), notes


def applied_to(calls: list[CompilerCall], plan: BuildPlan) -> list[CompilerCall]:
    """A compile moves to the project's root if it can, since that is there before setup.py runs."""
    root = str(plan.project.root)
    of_ninja = {*filter(_has_only_ninjas_files, {call.folder for call in calls} - {root})}

    def moved(call: CompilerCall) -> CompilerCall:
        if call.folder not in of_ninja or not os.path.isabs(call.command.output):
            return call
        kept = (i for i in call.command.arguments if not _BELOW.match(f"{i.name} {i.value}"))
        new = call._replace(command=Command([*call.command.program, *words_of(kept)]), folder=root)
        return new if _runs_in_any_folder(new) else call

    return [call._replace(command=_command_of(call, plan)) for call in map(moved, calls)]


def _has_only_ninjas_files(folder: str) -> bool:
    """torch's ninja runs among the objects, where a relative path mostly leads to nothing."""
    entries = Path(folder).rglob("*")
    return all(_OF_NINJA.fullmatch(p.name) or (p.is_dir() and not p.is_symlink()) for p in entries)


def _runs_in_any_folder(call: CompilerCall) -> bool:
    command, variables = call.command, {n: call.environ.get(n, "") for n in COMPILER_VARIABLES}
    paths = [command.source, *(word for word in command.program if "/" in word)]
    paths += flag_paths.find([*command.words, *" ".join(variables.values()).split()])
    paths += [p for n, text in variables.items() if "PATH" in n and text for p in text.split(":")]
    return all(map(os.path.isabs, paths)) and not writes_more_files(command, call.folder)


def _command_of(call: CompilerCall, plan: BuildPlan) -> Command:
    command, toolchain = Command(call.command.without(*DEPFILE_OPTIONS)), plan.toolchain
    if command.source:
        stable = ["-isystem", plan.aten_headers] if plan.aten_headers else []
        if stable and not targeted_torch(" ".join(command.words)):
            stable.append(f"-D{plan.abi_define}")
        return Command([*command.program, *stable, *_of_compile(command, toolchain)])
    if call.library is None:
        return command
    target, words = toolchain.target, without_fast_math(_with_gpu_libraries(command, toolchain))
    # Some builds of Python give every module a run path to their own folder.
    of_python = f"-Wl,-rpath,{os.path.dirname(os.path.dirname(target.python.include))}/lib"
    is_placed = bool(call.library["name"])  # CMake's are not yet, and it rewrites their run paths
    words = [word for word in words if not (is_placed and word == of_python)]
    words = [word for word in words if not (plan.aten_headers and _NOT_STABLE.fullmatch(word))]
    if is_placed and links_torch(command):
        folder = os.path.dirname(call.library["file"])
        words.append(f"-Wl,-rpath,{target.platform.run_path(folder, 'torch/lib')}")
    # glibc 2.41 refuses an executable stack. Only C may need one, for its nested functions.
    if not call.library["has_c"]:
        words.insert(0, "-Wl,-z,noexecstack")
    return Command([*command.program, *words])


def _of_compile(command: Command, toolchain: Toolchain) -> Iterator[str]:
    """As system headers, torch's can be lean. NVIDIA's packages complete a small toolkit."""
    headers = f"{toolchain.target.torch.prefix}/include"
    of_torch = {os.path.realpath(f): f for f in (headers, f"{headers}/torch/csrc/api/include")}
    folders = [*map(os.path.realpath, command.values("-I", "-isystem"))]
    for item in command.arguments:
        real = os.path.realpath(item.value) if item.name in ("-I", "-isystem") else ""
        yield from ("-isystem", of_torch[real]) if real in of_torch else item.words
    toolkit = toolchain.toolkit
    if toolkit and (command.is_nvcc or os.path.realpath(f"{toolkit.folder}/include") in folders):
        # conda keeps the toolkit's headers beside its libraries, where only nvcc looks.
        beside = (os.path.realpath(f"{folder}/../include") for folder in toolkit.library_folders)
        own = [f for f in beside if os.path.isdir(f) and f not in folders and not command.is_nvcc]
        for folder in (*own, *toolchain.gpu_libraries.include_folders.values()):
            yield from ("-isystem", folder)


def _with_gpu_libraries(command: Command, toolchain: Toolchain) -> Iterator[str]:
    """A Python package has a library only under its versioned name, and a driver may be absent."""
    at_hand, toolkit, searched = (
        toolchain.gpu_libraries.by_option,
        toolchain.toolkit,
        command.values("-L"),
    )
    for item in command.arguments:
        name = item.name + item.value
        is_missing = not any(os.path.exists(f"{f}/lib{item.value}.so") for f in searched)
        yield from [at_hand[name].file] if name in at_hand and is_missing else item.words
    if toolkit and toolkit.accelerator.driver_option in command.words:
        yield from (f"-L{folder}" for folder in toolkit.library_folders)
