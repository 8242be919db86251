"""Makes the plan. It starts no program and reads no file."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from opforge import __version__
from opforge.base import files
from opforge.base.versions import python_tag
from opforge.cxx.command import is_sccache
from opforge.plan import checks
from opforge.plan.abi import Abi, abi_of
from opforge.plan.architectures import architectures_of_build, fitting
from opforge.plan.external import ExternalFolders
from opforge.plan.model import Architectures, BuildPlan, Library, Purpose, TestProgram, WheelTag
from opforge.plan.options import RecipeMaker
from opforge.plan.selection import Selected, Selection
from opforge.project import flags
from opforge.project.flags import Choices, Option, Switch
from opforge.project.model import Project
from opforge.project.settings import BinarySettings, LibrarySettings, ModuleKind, TestSettings
from opforge.toolchain.accelerators.interface import GpuCode, Toolkit
from opforge.toolchain.resources import usual_compile_bytes
from opforge.toolchain.survey import Toolchain
from opforge.toolchain.target import Target

CPU_VARIANT = "cpu"

_GIB = 1 << 30
HEADER_SAVINGS = {"lean": "USE_LEAN_HEADERS", "precompiled": "USE_PCH"}

_Libraries = Sequence[Selected[LibrarySettings]]


def make_plan(
    project: Project, choices: Choices, toolchain: Toolchain, purpose: Purpose
) -> BuildPlan:
    abi, target, toolkit = abi_of(project), toolchain.target, toolchain.toolkit
    switches = flags.resolve(choices, toolchain.automatic)
    architectures = architectures_of_build(choices, toolchain, purpose)
    fit = partial(fitting, architectures, toolkit)
    selection = Selection(project, switches, target.platform, fit)
    libraries, tests = selection.libraries, selection.tests
    checks.refuse_impossible(project, choices, toolchain, switches, selection)
    if purpose == "wheel" and not choices.is_for_this_machine:
        checks.refuse_native_code(project.root, toolchain, libraries)
    has_gpu_code = toolkit is not None and any(library.accelerator for library in libraries)
    variant = (
        toolkit.accelerator.variant(toolkit.version) if toolkit and has_gpu_code else CPU_VARIANT
    )
    build_dir = _build_dir(project, toolchain, switches, architectures, libraries, variant)
    languages = _languages(toolchain, [*libraries, *tests])
    external = ExternalFolders(project, toolchain, build_dir)
    maker = RecipeMaker(
        project, toolchain, abi, switches, architectures.names, languages, external, []
    )
    planned = _plan_libraries(libraries, maker, purpose)
    programs = tuple(_plan_test(test, planned, maker) for test in tests)
    gpu_code = _gpu_code(toolkit, planned) if toolkit and has_gpu_code else None
    torch_requirement = abi.torch_requirement(project, target.torch)
    if not libraries:  # nothing is tied to the torch of this build
        torch_requirement = f"torch>={project.min_torch}" if project.min_torch else "torch"
    return BuildPlan(
        project=project,
        choices=choices,
        purpose=purpose,
        toolchain=toolchain,
        abi=abi,
        flags=switches,
        jobs=choices.options.get("MAX_JOBS") or default_jobs(toolchain, abi),
        architectures=architectures,
        gpu_code=gpu_code,
        variant=variant,
        build_dir=build_dir,
        languages=languages,
        cxx_standard=abi.cxx_standard(target.torch),
        abi_define=abi.define(project, target.torch),
        torch_link_option=target.platform.link_if_used(abi.torch_libraries),
        header_savings=tuple(
            name
            for name, flag in HEADER_SAVINGS.items()
            if name in abi.header_savings and switches[flag].on
        ),
        libraries=planned,
        tests=programs,
        left_out=selection.left_out,
        generators=external.generators,
        external_links=external.links,
        builds_tests=purpose == "rebuild" and not switches["NO_TEST"].on,
        torch_requirement=torch_requirement,
        wheel_tag=_wheel_tag(target, libraries),
        warnings=(
            *architectures.corrections,
            *dict.fromkeys(maker.corrections),
            *checks.warnings(project, choices, toolchain, selection, planned),
            *checks.warnings_for_torch(project, choices, toolchain, gpu_code),
        ),
    )


def default_jobs(toolchain: Toolchain, abi: Abi) -> Option:
    """The launcher waits for memory by itself, unless sccache's server runs the compilers."""
    per_job = usual_compile_bytes(uses_aten=abi.uses_aten, is_for_gpu=bool(toolchain.toolkit))
    cores, free = toolchain.resources
    if is_sccache(toolchain.cache_program or "") and free // per_job < cores:
        return Option(str(max(1, free // per_job)), f"{free / _GIB:.1f} GiB of memory is free")
    return Option(str(cores), "one per core")


def _gpu_code(toolkit: Toolkit, libraries: Sequence[Library]) -> GpuCode:
    names = [name for item in libraries for name in item.recipe.architectures]
    runs_on_any = not names and any(i.recipe.accelerator and i.recipe.sources for i in libraries)
    names += [name for item in libraries for g in item.recipe.groups for name in g.architectures]
    return GpuCode(toolkit.accelerator, toolkit.version, tuple(dict.fromkeys(names)), runs_on_any)


def _build_dir(
    project: Project,
    toolchain: Toolchain,
    switches: dict[str, Switch],
    architectures: Architectures,
    libraries: _Libraries,
    variant: str,
) -> Path:
    """One folder per set of objects, so that switching back compiles nothing."""
    target = toolchain.target
    uses_python = any(library.settings.python_module for library in libraries)
    key = files.fingerprint(
        __version__,
        project.root,
        {
            name: switch.on
            for name, switch in switches.items()
            if name not in flags.CHANGE_NO_OBJECT
        },
        (toolchain.cxx, toolchain.cc, toolchain.toolkit, toolchain.variables, architectures.names),
        (target.torch, target.platform.machine),
        (target.python.version, target.python.include) if uses_python else None,
    )
    name = f"{variant}-{target.platform.name}" if target.cross_tag else variant
    return project.real_build_root / f"{name}-{key[:10]}"


def _languages(
    toolchain: Toolchain, binaries: Sequence[Selected[BinarySettings]]
) -> tuple[str, ...]:
    for_gpus = {binary.accelerator.language for binary in binaries if binary.accelerator}
    return ("CXX", *(["C"] if toolchain.cc else []), *for_gpus) if binaries else ()


def _plan_libraries(
    libraries: _Libraries, maker: RecipeMaker, purpose: Purpose
) -> tuple[Library, ...]:
    target, has_operators = maker.toolchain.target, bool(maker.project.settings.ops)
    # The schemas must be there under any torch, so a library that always loads defines them.
    first_general = _outermost([item for item in libraries if not item.gpu_only])
    first_for_gpu = _outermost([item for item in libraries if item.accelerator])
    planned, linked = [], {name for library in libraries for name in library.linked}
    for library in libraries:
        file, recipe = _library_file(library, target, library.name in linked), maker.recipe(library)
        others = recipe.linking.package_folders
        run_paths = [
            target.platform.run_path(os.path.dirname(file), folder)
            for folder in ("torch/lib", *(folder.installed for folder in others))
        ]
        if purpose == "rebuild":  # beside the sources, it is not in site-packages
            run_paths += [folder.here for folder in others]
        patterns = (
            *(p for part in library.parts for p in part.sources),
            *library.settings.isa_sources,
        )
        planned.append(
            Library(
                name=library.name,
                recipe=recipe,
                source_patterns=patterns,
                file=file,
                run_paths=tuple(dict.fromkeys(run_paths)),
                python_module=_module_kind(library, target),
                gpu_only=library.gpu_only,
                links_torch_stub=library.accelerator is not None and not maker.abi.uses_aten,
                defines_operators=has_operators and library is (first_general or first_for_gpu),
                registers_gpu_kernels=has_operators and library is first_for_gpu,
            )
        )
    return tuple(planned)


def _outermost(libraries: _Libraries) -> Selected[LibrarySettings] | None:
    """The first that none of the others links, so that it sees the most kernels."""
    linked = {name for library in libraries for name in library.linked}
    return next((library for library in libraries if library.name not in linked), None)


def _plan_test(
    test: Selected[TestSettings], libraries: Sequence[Library], maker: RecipeMaker
) -> TestProgram:
    loads = tuple(library for library in libraries if library.name in test.linked)
    return TestProgram(test.name, maker.recipe(test), test.settings.torch or bool(loads), loads)


def _module_kind(library: Selected[LibrarySettings], target: Target) -> ModuleKind:
    kind = library.settings.python_module
    return True if kind == "abi3" and not target.python.has_limited_api else kind


def _library_file(library: Selected[LibrarySettings], target: Target, is_linked: bool) -> str:
    suffixes: dict[object, str] = {
        True: target.python.module_suffix,
        "abi3": target.platform.abi3_module_suffix,
        "untagged": target.platform.untagged_module_suffix,
    }
    suffix = suffixes.get(_module_kind(library, target), target.platform.library_suffix)
    path = library.name.replace(".", "/")
    if is_linked and not (target.platform.has_run_paths or library.settings.python_module):
        # It is found by its file name, and another package may have a `_core` too.
        path = os.path.join(os.path.dirname(path), library.name)
    return path + suffix


def _wheel_tag(target: Target, libraries: _Libraries) -> WheelTag:
    platform = (target.cross_tag or target.platform.wheel_tag) if libraries else "any"
    kinds = {_module_kind(library, target) for library in libraries}
    if kinds & {True, "untagged"}:
        interpreter = python_tag(target.python.version)
        return WheelTag(interpreter, interpreter + target.python.abi_flags, platform)
    if "abi3" in kinds:
        return WheelTag(python_tag(target.python.oldest_abi3), "abi3", platform)
    return WheelTag("py3", "none", platform)
