"""Chooses the worlds in which to run a setup.py, by what it did in the ones before."""

import functools
import re
from collections.abc import Iterator

from opforge.adopt import project_copy
from opforge.adopt.stage import Stage
from opforge.adopt.stand_ins import VARIABLES_OF_THE_MACHINE
from opforge.adopt.worlds import (
    PRETENDED,
    Observation,
    SetupFailure,
    SetupRun,
    Toggle,
    World,
)
from opforge.base.errors import BuildError
from opforge.base.log import some
from opforge.project.flags import WORDS

HANDLED_VARIABLES = {*VARIABLES_OF_THE_MACHINE, "CC", "CXX", "HOME", "PATH"}
"""Either opforge reads these too, or they describe the machine and not the build."""

_NEITHER_ON_NOR_OFF = "7"
_STOPPED = {
    "write": "what setup.py changes outside its folder, which was stopped: {}",
    "install": "what setup.py installs or removes, which was stopped: {}",
    "toolkit": "what setup.py seeks in the CUDA toolkit, or copies from there: {}",
}

_Results = dict[World, SetupRun | SetupFailure]


def _without_users_switches(stage: Stage) -> _Results:
    """The user's on/off variables are to become flags, with the defaults that setup.py has."""
    results, environ = usual_results(stage), stage.context.environ
    while True:
        read = {name for result in results.values() for name in result.variables}
        own = {name for name in read - stage.hidden if environ.get(name, "").lower() in WORDS}
        stage.hidden |= own
        if not own or not _any_ran(again := usual_results(stage)):
            stage.hidden -= own  # it cannot run without them
            break
        results = again
    require_a_run(stage, results)
    return results


def require_a_run(stage: Stage, results: _Results) -> None:
    project_copy.require_submodules(stage.copy.original, stage.scratch / "bin")
    if not _any_ran(results):
        raise BuildError(
            f"{stage.copy.original / 'setup.py'} fails, with CUDA and without",
            *next(r.output for r in reversed(results.values()) if isinstance(r, SetupFailure)),
            fix="list what it imports in build-system.requires, or set the variables that it needs",
        )


def observe(stage: Stage) -> Observation:
    results = _without_users_switches(stage)
    cpu, cuda = usual = list(results)
    machines = [cuda._replace(version=version) for version in PRETENDED["cuda"][1:]]
    machines += [cuda._replace(gpu=gpu) for gpu in PRETENDED["gpus"]]
    machines += [world._replace(is_another_computer=True) for world in usual]
    for world in (*machines, World("rocm", PRETENDED["rocm"])):
        results[world] = stage.describe(world)
    toggles = []
    read = {name for world in usual for name in results[world].variables}
    for name in sorted(read - HANDLED_VARIABLES - (stage.context.environ.keys() - stage.hidden)):
        if toggle := _as_toggle(stage, name, usual, results):
            toggles.append(toggle)
    together = tuple((t.name, t.value) for t in toggles if _only_adds(t, usual, results))
    for world in usual if len(together) > 1 else ():
        results[world._replace(variables=together)] = stage.describe(
            world._replace(variables=together)
        )
    notes = [*_failure_notes(results, cpu, cuda), *_stopped_notes(stage)]
    return Observation(results, toggles, notes, stage.tools.requirements)


def usual_results(stage: Stage) -> _Results:
    """Without CUDA, and with it."""
    cpu, cuda = World("cpu"), World("cuda", PRETENDED["cuda"][0], switch="1")
    with_cuda, without = stage.describe(cuda), stage.describe(cpu)
    if isinstance(without, SetupFailure) and with_cuda.switches:  # such as USE_CUDA, on by default
        cpu = cpu._replace(switch="0")
        without = stage.describe(cpu)
    return {cpu: without, cuda: with_cuda}


def _any_ran(results: _Results) -> bool:
    return any(isinstance(result, SetupRun) for result in results.values())


def _as_toggle(stage: Stage, name: str, usual: list[World], results: _Results) -> Toggle | None:
    """None if it changes nothing, or takes text. Its worlds are added to `results`."""
    reading = [world for world in usual if name in results[world].variables]

    @functools.cache
    def outcomes(value: str) -> _Results:
        return {w: stage.describe(w._replace(variables=((name, value),))) for w in reading}

    def has_effect(value: str) -> bool:
        found = outcomes(value).items()
        return any(isinstance(run, SetupRun) and run != results[world] for world, run in found)

    on, off = _spellings(stage, is_on=True), _spellings(stage, is_on=False)
    turns_on = all(map(has_effect, on)) or not any(map(has_effect, off))
    value = next(filter(has_effect, on if turns_on else off), None)
    if value is None:
        return None
    changed = outcomes(value)
    for world, other in outcomes(_NEITHER_ON_NOR_OFF).items():
        if isinstance(other, SetupRun) and other not in (results[world], changed[world]):
            return None
    results |= {world._replace(variables=((name, value),)): run for world, run in changed.items()}
    everywhere = {world.kind: changed.get(world, results[world]) for world in usual}
    runs = {kind: run for kind, run in everywhere.items() if isinstance(run, SetupRun)}
    return Toggle(name, value, turns_on, runs)


def _spellings(stage: Stage, *, is_on: bool) -> list[str]:
    """Many a setup.py knows only one of them, such as TRUE."""
    text = (stage.copy.original / "setup.py").read_text(errors="replace")
    quoted = re.findall(r"""["'](\w+)["']""", text)
    words = [word for word in quoted if WORDS.get(word.lower()) == is_on]
    return list(dict.fromkeys([str(int(is_on)), *words]))[:3]


def _only_adds(toggle: Toggle, usual: list[World], results: _Results) -> bool:
    pairs = ((results[world], toggle.runs.get(world.kind)) for world in usual)
    return all(
        before.by_name.keys() <= after.by_name.keys()
        for before, after in pairs
        if after and isinstance(before, SetupRun)
    )


def _failure_notes(results: _Results, cpu: World, cuda: World) -> Iterator[str]:
    for word, world in (("without", cpu), ("with", cuda)):
        if isinstance(result := results[world], SetupFailure):
            yield f"the build {word} CUDA, for which setup.py fails: {result.output[-1]}"


def _stopped_notes(stage: Stage) -> Iterator[str]:
    for kind, sentence in _STOPPED.items():
        if subjects := sorted({subject for logged, subject in stage.stopped if logged == kind}):
            yield sentence.format(some(subjects))
