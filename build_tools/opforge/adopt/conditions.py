"""Expresses what a setup.py's on/off variables and GPUs change as flags and architectures."""

import re

from opforge.adopt.extension import Lists, Words
from opforge.adopt.observation import Observation, Toggle
from opforge.base.versions import release_of
from opforge.project import flags
from opforge.setup_py.simulation.world import PRETENDED, USUAL_GPU, World, WorldKind
from opforge.toolchain import accelerators
from opforge.toolchain.accelerators.cuda import Cuda

KINDS: tuple[WorldKind, ...] = ("cpu", "cuda")
GIVEN_BY_DEBUG: list[Words] = [("-O0",), ("-g",)]


def usable_toggles(seen: Observation, notes: list[str]) -> list[Toggle]:
    """Those that can be flags."""
    cpu, cuda, usable = seen.usual("cpu"), seen.usual("cuda"), list[Toggle]()
    for toggle in seen.toggles:
        name, taken = toggle.name, ["USE_CUDA", *(other.name for other in usable)]
        if cpu is not None and cuda != seen.usual("cuda", toggle) == cpu:
            notes += [f"{name}={toggle.value}: use USE_CUDA=0"] if name != "NO_CUDA" else []
        elif re.fullmatch(r"[A-Z][A-Z0-9_]*", name) and flags.opposite(name) not in taken:
            usable.append(toggle)
    return usable


def declarations(toggles: list[Toggle], used: set[str]) -> dict[str, dict[str, bool]]:
    """For [tool.opforge.flags]. setup.py made no macros of them, and `#ifdef` would notice."""
    built_in = accelerators.built_in_flags().switches
    return {
        toggle.name: {"default": not toggle.turns_on, "macro": False}
        for toggle in toggles
        if used & {toggle.condition(is_set=True), toggle.condition(is_set=False)}
        and not {toggle.name, flags.opposite(toggle.name)} & built_in.keys()
    }


def of_library(name: str, seen: Observation, toggles: list[Toggle]) -> list[str]:
    """What must hold for setup.py to build it."""
    if not any(name in found for kind in KINDS for found in seen.machines(kind).values()):
        adding = (t for t in toggles if any(name in (seen.usual(k, t) or ()) for k in KINDS))
        return [toggle.condition(is_set=True) for toggle in adding][:1]
    kinds = [kind for kind in KINDS if name in (seen.usual(kind) or ())]
    return [
        toggle.condition(is_set=False)
        for toggle in toggles
        if (runs := [found for kind in kinds if (found := seen.usual(kind, toggle)) is not None])
        and not any(name in found for found in runs)
    ]


def additions(
    name: str, forms: dict[WorldKind, Lists], seen: Observation, toggles: list[Toggle]
) -> dict[str, Lists]:
    """Its `add-when` tables. What goes into one is taken out of `forms`."""
    found: dict[str, Lists] = {}
    for toggle in toggles:
        pairs = [
            (old.lists, new.lists)
            for kind in forms
            if (old := (seen.usual(kind) or {}).get(name)) and old.lists
            if (new := (seen.usual(kind, toggle) or {}).get(name)) and new.lists
        ]
        added = _in_every_form([_less(new, old) for old, new in pairs])
        removed = _in_every_form([_less(old, new) for old, new in pairs])
        if toggle.name == "DEBUG":
            added = _less(added, dict.fromkeys(added, GIVEN_BY_DEBUG))
        # Another flag may have taken it already.
        present = forms.values()
        removed = {k: [w for w in v if any(w in p[k] for p in present)] for k, v in removed.items()}
        for form in present:
            form.update(_less(form, removed))
        found[toggle.condition(is_set=False)] = removed
        found[toggle.condition(is_set=True)] = added
    return found


def _less(first: Lists, second: Lists) -> Lists:
    return {key: [w for w in value if w not in second.get(key, ())] for key, value in first.items()}


def _in_every_form(changes: list[Lists]) -> Lists:
    """`add-when` holds with CUDA, which is last, and without, where nvcc's part is ignored."""
    return {
        key: [
            words
            for words in value
            if key == "cuda-flags"
            or words[0].endswith(".cu")
            or all(words in other[key] for other in changes)
        ]
        for key, value in (changes[-1] if changes else {}).items()
    }


def architectures(name: str, seen: Observation, notes: list[str]) -> list[str]:
    """Its `cuda-archs`; none if it is built for whatever GPU there is."""
    worlds = seen.machines("cuda")
    if not any(name in found for found in worlds.values()):
        worlds = {w: found for w, found in seen.built.items() if w.kind == "cuda" and name in found}
    built = {
        world: architectures_in(world, found[name].architectures)
        for world, found in worlds.items()
        if name in found and found[name].uses_cuda
    }
    asked = {world for world in worlds if world.gpu} or worlds.keys()
    if not built or all(_is_only_for(world, built.get(world, ())) for world in asked):
        return []
    listed = " ".join(item for names in built.values() for item in names)
    names = [*Cuda().read_architectures(listed, "setup.py", ())]
    if release_of(names[-1]) < release_of(PRETENDED["gpus"][0]):
        notes.append(f"the architectures {' '.join(names)}, which no current nvcc can build")
        return []
    newest = next((world for world in built if world.gpu == PRETENDED["gpus"][-1]), None)
    if newest and built[newest] == (newest.gpu,) == (names[-1],):  # it would take later ones too
        names[-1] += "+PTX"
    return names


def architectures_in(world: World, named: tuple[str, ...]) -> tuple[str, ...]:
    """Less the PTX that torch adds when it goes by the GPU that it sees."""
    is_torchs_choice = not world.gpu and _is_only_for(world, named)
    return (world.gpu or USUAL_GPU,) if is_torchs_choice or not named else named


def _is_only_for(world: World, names: tuple[str, ...]) -> bool:
    return [name.removesuffix("+PTX") for name in names] == [world.gpu or USUAL_GPU]
