"""What makes a plan impossible, and what is worth a warning."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from opforge.base.errors import ConfigError
from opforge.base.versions import release_of
from opforge.cxx.command import Command, CompilerArgument, is_native, standard_in
from opforge.plan.abi import Abi, abi_of
from opforge.plan.model import Library
from opforge.plan.selection import Selected, Selection
from opforge.project.flags import USE_STABLE_ABI, Choices, Switch
from opforge.project.model import Project
from opforge.project.settings import LibrarySettings
from opforge.toolchain import accelerators
from opforge.toolchain.accelerators.interface import GpuCode
from opforge.toolchain.compiler import split_words
from opforge.toolchain.survey import Toolchain

PYTHON_FOR_OPERATORS = "3.10"


def refuse_impossible(
    project: Project,
    choices: Choices,
    toolchain: Toolchain,
    switches: Mapping[str, Switch],
    selection: Selection,
) -> None:
    if toolchain.target.torch.is_installed:
        _check_torch(project, abi_of(project), toolchain)
    if selection.libraries and toolchain.compiler_problem:
        raise toolchain.compiler_problem
    is_requested = any(choices.requested(item.flag) for item in accelerators.ALL)
    if selection.libraries or (project.settings.libraries_optional and not is_requested):
        return
    named = accelerators.worth_naming(choices, toolchain.target.torch)
    gpu_flags = {item.flag: switches[item.flag] for item in named}
    fixes = ["set the flag that a library's `when` names"]
    for item in named:
        if switches[item.flag].on:
            fixes.append(f"add a library's own architectures to {item.architectures_option}")
        else:
            fixes.append(f"{item.title} sources need {item.flag}=1")
    if not is_requested:
        fixes.append("libraries-optional = true allows a package without any")
    raise ConfigError(
        f"the flags turn off every library of {project.name}",
        *(f"{name}={int(switch.on)} ({switch.origin})" for name, switch in gpu_flags.items()),
        *(f"{name}: {reason}" for name, reason in selection.left_out.items()),
        fix="; ".join(fixes),
    )


def warnings(
    project: Project,
    choices: Choices,
    toolchain: Toolchain,
    selection: Selection,
    libraries: Sequence[Library],
) -> Iterator[str]:
    toolkit, torch = toolchain.toolkit, toolchain.target.torch
    is_asked_for = toolkit is not None and choices.requested(toolkit.accelerator.flag)
    if toolkit and is_asked_for and not any(library.recipe.accelerator for library in libraries):
        flag, title = toolkit.accelerator.flag, toolkit.accelerator.title
        have = f"has {title} sources{' for these architectures' if selection.left_out else ''}"
        yield f"{flag}=1, but no library of {project.name} {have}"
    is_foreign = toolchain.cxx.family == "clang" and torch.openmp
    if is_foreign and any(library.recipe.linking.uses_openmp for library in libraries):
        yield "clang cannot use torch's OpenMP runtime, so a second one will load; use GCC"
    if not toolchain.target.python.has_limited_api and any(
        item.settings.python_module == "abi3" for item in selection.libraries
    ):
        yield "a free-threaded Python has no abi3, so the modules are built for this Python alone"
    given, usual = (
        standard_in(split_words("CXXFLAGS", toolchain.variables)),
        abi_of(project).cxx_standard(torch),
    )
    for own in {standard_in(item.settings.cxx_flags) for item in selection.libraries}:
        if given and own and given < own:
            yield f"-std= in $CXXFLAGS is ignored where the project asks for C++{own}"
        elif given and not own and given < usual:
            yield f"-std= in $CXXFLAGS lowers the standard from C++{usual}, which torch may need"


def refuse_for_other_platform(project: Project, name: str) -> None:
    natively = "build it on such a machine, or " if name.startswith("linux") else ""
    if abi_of(project).uses_aten:
        raise ConfigError(
            f"a wheel for '{name}' needs the stable ABI, and {project.name} has abi = \"aten\"",
            "ATen is a C++ interface, which ties a library to the compiler that built torch",
            fix=f"{natively}set {USE_STABLE_ABI}=1, or move the project to the stable ABI",
        )


def warnings_for_torch(
    project: Project, choices: Choices, toolchain: Toolchain, built: GpuCode | None
) -> Iterator[str]:
    """If it is a GPU build that will not get the project's GPU code."""
    torch = toolchain.target.torch
    for item in accelerators.ALL:
        is_expected = item.version_in(torch) and choices.requested(item.flag) is not False
        libraries = project.settings.libraries.values() if is_expected else ()
        if any(item.is_used_by(project, library, library.all_inputs) for library in libraries):
            switch = toolchain.automatic[item.flag]
            reason = "the flags leave out every library with any" if switch.on else switch.origin
            yield from filter(None, [item.warning_for(torch, built, reason)])


def refuse_native_code(
    root: Path, toolchain: Toolchain, libraries: Sequence[Selected[LibrarySettings]]
) -> None:
    """Before anything is compiled. The commands themselves are checked afterwards."""
    places = {f"${name}": value.split() for name, value in toolchain.variables.items()}
    for library in libraries:
        words = [word for part in library.parts for word in part.cxx_flags]
        for accelerator in accelerators.ALL:
            words += [word for part in library.parts for word in accelerator.project_options(part)]
        places[f"the flags of '{library.name}'"] = words
    for place, words in places.items():
        refuse_native(Command(["cc", "-c", *words]).expanded(str(root)), place)


def refuse_native(arguments: Iterable[CompilerArgument], place: str) -> None:
    for item in arguments:
        if is_native(item):
            raise ConfigError(
                f"{item.name}=native is in {place}; such a wheel would crash on other processors",
                fix="remove it, or name the oldest one to support; rebuild and install allow it",
            )


def _check_torch(project: Project, abi: Abi, toolchain: Toolchain) -> None:
    python, torch = toolchain.target.python, toolchain.target.torch
    if project.min_torch and release_of(torch.version) < release_of(project.min_torch):
        raise ConfigError(
            f"{project.name} needs torch {project.min_torch} or newer to build",
            f"found: torch {torch.version} for {python.executable}",
            fix=f"unset {USE_STABLE_ABI}, " * project.replaces_aten
            + "upgrade torch there, or choose another target with --python",
        )
    if project.replaces_aten and not python.has_limited_api:
        raise ConfigError(
            f"{USE_STABLE_ABI}=1 needs Python's stable ABI, which a free-threaded Python lacks",
            fix="unset it, or choose another target with --python",
        )
    if project.settings.ops and release_of(python.version) < release_of(PYTHON_FOR_OPERATORS):
        raise ConfigError(
            f"the operators of {project.settings.ops} need Python {PYTHON_FOR_OPERATORS} or newer",
            f"found: Python {python.version} at {python.executable}",
            fix="choose another target with --python",
        )
    if toolchain.toolkit and abi.uses_aten:
        toolchain.toolkit.accelerator.check_fits_aten(toolchain.toolkit, torch)
