"""Plans a migrated project for each world, and lists where that differs from its setup.py."""

import fnmatch
import re
from collections.abc import Iterator
from itertools import filterfalse
from typing import NamedTuple

from opforge.adopt import conditions
from opforge.adopt.extension import KEYS, OVERFLOW_OPTIONS, Extension, Lists
from opforge.adopt.observation import Extensions, Observation
from opforge.base.context import Context
from opforge.base.errors import ConfigError
from opforge.base.log import some
from opforge.base.versions import python_tag
from opforge.cxx.command import arguments
from opforge.package import contents
from opforge.plan.model import BuildPlan
from opforge.plan.planning import make_plan
from opforge.project import flags
from opforge.project.model import Project
from opforge.setup_py.simulation.setup_run import SetupFailure, SetupRun
from opforge.setup_py.simulation.simulator import TOOLKIT_AS_SHOWN
from opforge.setup_py.simulation.world import PRETENDED, USUAL_GPU, World
from opforge.toolchain import accelerators, compiler
from opforge.toolchain.accelerators.cuda import Cuda
from opforge.toolchain.accelerators.interface import GpuLibraries, Toolkit
from opforge.toolchain.resources import Resources
from opforge.toolchain.survey import Toolchain
from opforge.toolchain.target import Target

ANOTHER_COMPUTER = "another torch, date and core count"

_METADATA = {"name": "name", "requires_dist": "install_requires", "entry_points": "entry_points"}
_FOR_THE_STABLE_ABI = re.compile(
    r"-DTORCH_TARGET_VERSION=.*|-fvisibility=default|--expt-relaxed-.*"
)
_OF_TORCH_FOR_ROCM = re.compile(
    r"-[DU](__HIP|HIP_ENABLE|HIPBLAS).*|-DUSE_ROCM=1|-DCUDA_HAS_FP16=1|-fno-gpu-rdc"
)


def title(world: World) -> str:
    machine = {"cpu": "no CUDA", "cuda": f"CUDA {world.version}", "rocm": "ROCm"}[world.kind]
    details = [f"{name}={value}" for name, value in world.variables]
    details = ["all those variables"] if details[1:] else details
    details += [ANOTHER_COMPUTER] * world.is_another_computer
    return " with ".join([f"GPU {world.gpu}" if world.gpu else machine, *details])


class Comparison(NamedTuple):
    project: Project
    seen: Observation
    target: Target
    packages: dict[str, str]
    """The folders of the Python packages that the settings name."""
    context: Context

    @property
    def worlds(self) -> list[World]:
        return [w for w in self.seen.results if w.kind == "rocm" or self.seen.machines(w.kind)]

    def differences(self) -> list[str]:
        """Each one once, with the worlds in which it shows."""
        found: dict[str, list[World]] = {}
        for world in self.worlds:
            for text in dict.fromkeys(self._in_world(world)):
                found.setdefault(text, []).append(world)
        return [f"{text} ({self._naming(worlds)})" for text, worlds in found.items()]

    def _naming(self, worlds: list[World]) -> str:
        cpu, cuda = ({w for w in self.worlds if w.kind == kind} for kind in conditions.KINDS)
        if cpu | cuda <= {*worlds}:
            return "always"
        titles: list[str] = []
        for family, name in ((cpu, "without CUDA"), (cuda, "with CUDA")):
            if family and family <= {*worlds}:
                titles, worlds = [*titles, name], [w for w in worlds if w not in family]
        return some([*titles, *map(title, worlds)], most=5)

    def _in_world(self, world: World) -> Iterator[str]:
        run = self.seen.results[world]
        if isinstance(run, SetupFailure):
            yield f"setup.py fails, so nothing is compared: {run.output[-1]:.150}"
            return
        if world.kind == "rocm":
            yield from self._under_rocm(self.seen.built[world])
            return
        yield from self._metadata(run, world)
        try:
            plan = self._plan(world)
        except ConfigError as problem:
            yield f"opforge builds nothing: {problem.message}"
            return
        planned, theirs = {item.name: item for item in plan.libraries}, self.seen.built[world]
        for name in sorted(theirs.keys() | planned.keys()):
            if name not in planned:
                why = ", for other GPUs than this one" * (name in plan.left_out)
                yield f"only setup.py builds {name}{why}"
            elif name not in theirs:
                yield f"only opforge builds {name}"
            else:
                found = _library_differences(name, theirs[name], plan, world)
                yield from (f"{name}: {text}" for text in found)
        python = python_tag(self.target.python.version)
        tag = f"{python}-{python}{self.target.python.abi_flags}"
        tag = f"{run.limited_api}-abi3" if run.limited_api else tag
        if theirs and planned and (ours := "-".join(plan.wheel_tag[:2])) != tag:
            yield f"the wheel's tag is {tag} with setup.py, and {ours} with opforge"
        yield from self._files(run, {item.file for item in plan.libraries})

    def _metadata(self, run: SetupRun, world: World) -> Iterator[str]:
        here, usual = run.metadata, self.seen.runs[0].metadata
        for key in (key for key in _METADATA if here.get(key) != usual.get(key)):
            yield f"setup.py gives {_METADATA[key]}={here.get(key)!r:.200}"
        # A label that names the machine is left out on purpose, and has a note.
        plain = self.seen.results[world._replace(variables=())]
        is_by_variable = (
            isinstance(plain, SetupRun) and plain.metadata["version"] != here["version"]
        )
        if is_by_variable or here["version"].split("+")[0] != usual["version"].split("+")[0]:
            yield f"setup.py gives the version {here['version']}"

    def _files(self, run: SetupRun, libraries: set[str]) -> Iterator[str]:
        usual = self.seen.written
        for name, data in sorted(run.written.items()):
            known = set(usual[name].splitlines())
            if lines := b"; ".join(line for line in data.splitlines() if line not in known):
                yield f"only setup.py writes into {name}: {lines.decode(errors='replace')!r:.150}"
        ours, headers = {*contents.written(self.project, ())}, fnmatch.filter(run.made, "build/*")
        yield from _sentences("generates", {*headers}, set())
        yield from _sentences("ships", {*run.files, *run.made} - {*libraries, *headers}, ours)
        if changed := sorted(ours & {*run.made}):
            yield f"setup.py writes its own text into {some(changed)}"

    def _under_rocm(self, extensions: Extensions) -> Iterator[str]:
        """opforge would build for it what setup.py builds with CUDA."""
        cpu, cuda = (self.seen.usual(kind) or {} for kind in conditions.KINDS)
        for name, extension in extensions.items():
            theirs = _compiled_with(extension)
            if theirs == _compiled_with(cpu.get(name)):
                continue
            if name not in cuda:
                yield f"only setup.py builds {name} for AMD's GPUs"
            elif own := sorted(theirs - _compiled_with(cuda[name])):
                yield f"{name}: only setup.py has {some(own)}, which add-when.USE_ROCM can add"
        if others := [name for name in cuda if name not in extensions]:
            yield f"only opforge builds {some(others)} for AMD's GPUs, unless `when` has !USE_ROCM"

    def _plan(self, world: World) -> BuildPlan:
        cuda, target, toolkit, given = Cuda(), self.target, None, {}
        if world.kind == "cuda":
            tables = self.project.settings.libraries.values()
            own = (name.removesuffix("+PTX") for table in tables for name in table.cuda_archs)
            supported = [*PRETENDED["gpus"], *own]
            toolkit = Toolkit(cuda, "nvcc", "c++", TOOLKIT_AS_SHOWN, world.version, "", supported)
            given[cuda.architectures_option] = world.gpu or USUAL_GPU
        versions = {cuda.torch_version_name: world.version} if toolkit else {}
        gcc = compiler.ABSENT._replace(family="gcc")
        toolchain = Toolchain(
            target=target._replace(torch=target.torch._replace(build_versions=versions)),
            cxx=gcc,
            cc=gcc,
            toolkit=toolkit,
            local_gpus=[],
            cache_program=None,
            automatic={cuda.flag: flags.Switch(toolkit is not None, title(world))},
            resources=Resources(cores=1, free_bytes=0),
            variables={},
            packages=self.packages,
            gpu_libraries=GpuLibraries({}, {}),
        )
        built_in, context = accelerators.built_in_flags(), self.context._replace(environ={})
        names = {*self.project.settings.flags, *built_in.switches}
        given |= {name: value for name, value in world.variables if name in names}
        choices = flags.read(self.project, given, "migrate", built_in, context)
        return make_plan(self.project, choices, toolchain, "rebuild")


def _library_differences(
    name: str, extension: Extension, plan: BuildPlan, world: World
) -> Iterator[str]:
    if not extension.lists:
        yield "setup.py has no commands for it, so they are not compared"
        return
    theirs, ours = extension.lists, _selected(name, plan, world)
    sources = [{path for (path,) in lists["sources"]} for lists in (theirs, ours)]
    yield from _sentences("compiles", *sources)
    for key in {"cuda-flags" if p.endswith(".cu") else "cxx-flags": 0 for p in sorted(sources[0])}:
        what = "gives nvcc" if key == "cuda-flags" else "gives the C++ compiler"
        by_debug = conditions.GIVEN_BY_DEBUG if plan.flags["DEBUG"].on else []
        implied = {*OVERFLOW_OPTIONS, *(word for (word,) in by_debug)}
        options = (_options(lists, key) - implied for lists in (theirs, ours))
        yield from _sentences(what, *options)
    linked = ({word for words in item["link-flags"] for word in words} for item in (theirs, ours))
    yield from _sentences("links with", *linked)
    # The first folder that has a header wins.
    first, second = ([f"-I{f}" for (f,) in lists["include-dirs"]] for lists in (theirs, ours))
    own, other = [f for f in first if f in second], [f for f in dict.fromkeys(second) if f in first]
    if own != other:
        yield f"setup.py searches {' '.join(own)}, and opforge {' '.join(other)}"
    # For one GPU, opforge compiles only that one of `cuda-archs` which serves it.
    listed = plan.project.settings.libraries[name].cuda_archs or plan.architectures.names
    built_for = conditions.architectures_in(world, extension.architectures)
    plain = [{item.removesuffix("+PTX") for item in names} for names in (built_for, listed)]
    if extension.architectures and not plain[0] <= plain[1]:
        yield f"only setup.py builds it for {' '.join(built_for)}"


def _selected(name: str, plan: BuildPlan, world: World) -> Lists:
    """The lists that the settings give a library under the plan's flags."""
    settings, lists = plan.project.settings, Lists({key: [] for key in KEYS})
    library = settings.libraries[name]
    added = (part for flag, part in library.add_when.items() if flags.is_on(flag, plan.flags))
    for part in (settings.common, library, *added):
        sources = plan.project.matches[part.sources]
        lists["sources"] += [(p,) for p in sources if world.kind == "cuda" or p[-3:] != ".cu"]
        for key in KEYS[1:]:
            words = getattr(part, key.replace("-", "_"))
            is_options = key.endswith("flags")
            lists[key] += [i.words for i in arguments(words)] if is_options else [*zip(words)]
    return lists


def _options(lists: Lists, key: str) -> set[str]:
    """For the compiler whose own options are under `key`."""
    found = {" ".join(item.words) for item in arguments(w for words in lists[key] for w in words)}
    found |= {f"-D{macro}" for (macro,) in lists["defines"]}
    found |= {f"-I{folder}" for (folder,) in lists["include-dirs"]}
    return {text for text in found if not _FOR_THE_STABLE_ABI.fullmatch(text)}


def _compiled_with(extension: Extension | None) -> set[str]:
    """Its sources and options, less those that torch adds or respells for ROCm."""
    if not (extension and (lists := extension.lists)):
        return set()
    options = _options(lists, "cxx-flags") | _options(lists, "cuda-flags")
    return {*filterfalse(_OF_TORCH_FOR_ROCM.fullmatch, options), *(p for (p,) in lists["sources"])}


def _sentences(what: str, theirs: set[str], ours: set[str]) -> Iterator[str]:
    for who, words in (("setup.py", theirs - ours), ("opforge", ours - theirs)):
        if words:
            yield f"only {who} {what} {some(sorted(words))}"
