"""Expresses what a setup.py's on/off variables and GPUs change as flags and architectures."""

import re
from collections.abc import Callable
from typing import Any

from opforge.adopt import options
from opforge.adopt.extension import Lists, uses_cuda
from opforge.adopt.worlds import (
    PRETENDED,
    USUAL_GPU,
    Extension,
    Observation,
    SetupRun,
    Toggle,
    World,
    WorldKind,
)
from opforge.base.versions import release_of
from opforge.project import flags
from opforge.project.settings import Group
from opforge.setup_py import commands
from opforge.toolchain import accelerators
from opforge.toolchain.accelerators.cuda import Cuda

_GIVEN_BY_DEBUG = (["-O0"], ["-g"])

_Options = dict[str, list[list[str]]]


def usable_toggles(seen: Observation, notes: list[str]) -> list[Toggle]:
    """Those that can be flags."""
    cpu, cuda, usable = seen.usual("cpu"), seen.usual("cuda"), list[Toggle]()
    for toggle in seen.toggles:
        name, with_cuda = toggle.name, toggle.runs.get("cuda")
        taken = ["USE_CUDA", *(other.name for other in usable)]
        if cpu and cuda and with_cuda and cuda.extensions != with_cuda.extensions == cpu.extensions:
            notes += [f"{name}={toggle.value}: use USE_CUDA=0"] if name != "NO_CUDA" else []
        elif re.fullmatch(r"[A-Z][A-Z0-9_]*", name) and flags.opposite(name) not in taken:
            usable.append(toggle)
    return usable


def declarations(toggles: list[Toggle], libraries: dict[str, Any]) -> dict[str, Any]:
    """For [tool.opforge.flags]. setup.py made no macros of them, and `#ifdef` would notice."""
    used: set[str] = set()
    for table in libraries.values():
        when = table.get("when", [])
        used |= {*([when] if isinstance(when, str) else when), *table.get("add-when", ())}
    built_in = accelerators.built_in_flags().switches
    return {
        toggle.name: {"default": not toggle.turns_on, "macro": False}
        for toggle in toggles
        if used & {toggle.condition(is_set=True), toggle.condition(is_set=False)}
        and not {toggle.name, flags.opposite(toggle.name)} & built_in.keys()
    }


def of_library(name: str, seen: Observation, toggles: list[Toggle]) -> list[str]:
    """What must hold for setup.py to build it."""
    kinds: tuple[WorldKind, ...] = ("cpu", "cuda")
    if not any(name in run.by_name for kind in kinds for run in seen.machines(kind).values()):
        adding = (t for t in toggles if any(name in run.by_name for run in t.runs.values()))
        return [toggle.condition(is_set=True) for toggle in adding][:1]
    usual = [kind for kind in kinds if (run := seen.usual(kind)) and name in run.by_name]
    return [
        toggle.condition(is_set=False)
        for toggle in toggles
        if (runs := [toggle.runs[kind] for kind in usual if kind in toggle.runs])
        and not any(name in run.by_name for run in runs)
    ]


def additions(
    name: str,
    forms: dict[WorldKind, Lists],
    seen: Observation,
    toggles: list[Toggle],
    read: Callable[[Extension], Lists],
) -> dict[str, Lists]:
    """Its `add-when` tables. What goes into one is taken out of `forms`."""
    found: dict[str, Lists] = {}
    for toggle in toggles:
        pairs = {
            kind: (_options(read(before.by_name[name])), _options(read(after.by_name[name])))
            for kind in forms
            if (before := seen.usual(kind)) and (after := toggle.runs.get(kind))
            if name in before.by_name and name in after.by_name
        }
        added = _in_every_form({kind: _less(new, old) for kind, (old, new) in pairs.items()})
        removed = _in_every_form({kind: _less(old, new) for kind, (old, new) in pairs.items()})
        if toggle.name == "DEBUG":
            added = _less(added, {key: [*_GIVEN_BY_DEBUG] for key in added})
        # Another flag may have taken it already.
        present = [_options(form) for form in forms.values()]
        removed = {k: [o for o in v if any(o in p[k] for p in present)] for k, v in removed.items()}
        for form in forms.values():
            form.update(_lists(_less(_options(form), removed)))
        found[toggle.condition(is_set=False)] = _lists(removed)
        found[toggle.condition(is_set=True)] = _lists(added)
    return found


def _options(lists: Lists) -> _Options:
    return {
        key: [*options.paired(words)] if key.endswith("flags") else [[word] for word in words]
        for key, words in lists.items()
    }


def _lists(found: _Options) -> Lists:
    return {key: [word for option in value for word in option] for key, value in found.items()}


def _less(first: _Options, second: _Options) -> _Options:
    return {key: [o for o in value if o not in second.get(key, ())] for key, value in first.items()}


def _in_every_form(changes: dict[WorldKind, _Options]) -> _Options:
    """`add-when` holds with CUDA and without, though a build without ignores nvcc's part."""
    return {
        key: [
            option
            for option in value
            if key == "cuda-flags"
            or option[0].endswith(".cu")
            or all(option in other[key] for other in changes.values())
        ]
        for key, value in (changes.get("cuda") or changes.get("cpu") or {}).items()
    }


def architectures_in(world: World, run: SetupRun, extension: Extension) -> tuple[str, ...]:
    """What torch compiles this extension for."""
    if named := commands.architectures(extension["nvcc"], with_bare_ptx=True):
        return named
    listed = Group(cuda_archs=(run.architectures or world.gpu or USUAL_GPU,))
    return Cuda().own_architectures(listed, "setup.py")


def architectures(name: str, seen: Observation, notes: list[str]) -> list[str]:
    """Its `cuda-archs`; none if it is built for whatever GPU there is."""
    worlds = seen.machines("cuda")
    if not any(name in run.by_name for run in worlds.values()):
        worlds = {w: run for w, run in seen.of_kind("cuda").items() if name in run.by_name}
    built = {
        world: architectures_in(world, run, run.by_name[name])
        for world, run in worlds.items()
        if name in run.by_name and uses_cuda(run.by_name[name])
    }
    asked = {world for world in worlds if world.gpu} or worlds.keys()
    if not built or all(_is_only_for(world, built.get(world, ())) for world in asked):
        return []
    union = Group(cuda_archs=tuple(item for names in built.values() for item in names))
    names = [*Cuda().own_architectures(union, "setup.py")]
    if release_of(names[-1]) < release_of(PRETENDED["gpus"][0]):
        notes.append(f"the architectures {' '.join(names)}, which no current nvcc can build")
        return []
    newest = next((world for world in built if world.gpu == PRETENDED["gpus"][-1]), None)
    if newest and built[newest] == (newest.gpu,) == (names[-1],):  # it would take later ones too
        names[-1] += "+PTX"
    return names


def _is_only_for(world: World, names: tuple[str, ...]) -> bool:
    return [name.removesuffix("+PTX") for name in names] == [world.gpu or USUAL_GPU]
