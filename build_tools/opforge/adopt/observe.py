"""Chooses the worlds in which to run a setup.py, by what it did in the ones before."""

import functools
import re
from collections.abc import Iterator

from opforge.adopt.observation import Toggle
from opforge.base.log import some
from opforge.inputs.watcher import is_project_code
from opforge.project.flags import WORDS
from opforge.setup_py.simulation.setup_run import SetupFailure, SetupRun
from opforge.setup_py.simulation.simulator import TOOLKIT_AS_SHOWN, Results, Simulator
from opforge.setup_py.simulation.world import PRETENDED, VARIABLES_OF_THE_MACHINE, World

# Either opforge reads these too, or they describe the machine and not the build.
_HANDLED_VARIABLES = {*VARIABLES_OF_THE_MACHINE, "CC", "CXX", "HOME", "PATH"}
_NEITHER_ON_NOR_OFF = "7"
_ANSWERED_BY_EACH_WORLD = re.compile(
    rf"(\S*/)?((nvcc|hipcc) (-V|--version)|nvidia-smi)\b.*|git submodule.*|/dev(/null)?"
    rf"|{TOOLKIT_AS_SHOWN}(/bin.*|/lib(64)?|/include(/cuda.h)?|/version.\w+)?"
)


def observe(simulator: Simulator) -> tuple[Results, list[Toggle]]:
    results = _without_users_toggles(simulator)
    simulator.require_success(results)
    usual = _, cuda = list(results)
    machines = [cuda._replace(version=version) for version in PRETENDED["cuda"][1:]]
    machines += [cuda._replace(gpu=gpu) for gpu in PRETENDED["gpus"]]
    machines += [world._replace(is_another_computer=True) for world in usual]
    for world in (*machines, World("rocm", PRETENDED["rocm"])):
        results[world] = simulator.run(world)
    read = {name for world in usual for name in results[world].variables}
    unset = read - _HANDLED_VARIABLES - (simulator.context.environ.keys() - simulator.hidden)
    toggles = [t for name in sorted(unset) if (t := _as_toggle(simulator, name, usual, results))]
    together = tuple((t.name, t.value) for t in toggles if _only_adds(t, usual, results))
    for world in (world._replace(variables=together) for world in usual if len(together) > 1):
        results[world] = simulator.run(world)
    return results, toggles


def _without_users_toggles(simulator: Simulator) -> Results:
    """The user's on/off variables are to become flags, with the defaults that setup.py has."""
    results, environ = simulator.usual_runs(), simulator.context.environ
    while True:
        read = {name for result in results.values() for name in result.variables}
        own = {name for name in read - simulator.hidden if environ.get(name, "").lower() in WORDS}
        simulator.hidden |= own
        again = simulator.usual_runs() if own else {}
        if not any(isinstance(result, SetupRun) for result in again.values()):
            simulator.hidden -= own  # it cannot run without them
            return results
        results = again


def _as_toggle(
    simulator: Simulator, name: str, usual: list[World], results: Results
) -> Toggle | None:
    """None if it changes nothing, or takes text. Its worlds are added to `results`."""

    @functools.cache
    def outcome(world: World, value: str) -> SetupRun | SetupFailure:
        if name not in results[world].variables:
            return results[world]
        return simulator.run(world._replace(variables=((name, value),)))

    def differs(value: str, *others: str) -> bool:
        """From the usual run, and from those with these other values."""
        return any(
            isinstance(run := outcome(world, value), SetupRun)
            and run not in (results[world], *(outcome(world, other) for other in others))
            for world in usual
        )

    on, off = _spellings(simulator.text, is_on=True), _spellings(simulator.text, is_on=False)
    turns_on = all(map(differs, on)) or not any(map(differs, off))
    value = next(filter(differs, on if turns_on else off), None)
    if value is None or differs(_NEITHER_ON_NOR_OFF, value):
        return None
    toggle = Toggle(name, value, turns_on)
    results |= {toggle.applied_to(world): outcome(world, value) for world in usual}
    return toggle


def _spellings(setup_py: str, *, is_on: bool) -> list[str]:
    """The values to try. Many a setup.py knows only one of them, such as TRUE."""
    quoted = re.findall(r"""["'](\w+)["']""", setup_py)
    words = [word for word in quoted if WORDS.get(word.lower()) == is_on]
    return list(dict.fromkeys([str(int(is_on)), *words]))[:3]


def _only_adds(toggle: Toggle, usual: list[World], results: Results) -> bool:
    pairs = ((results[world], results[toggle.applied_to(world)]) for world in usual)
    return all(
        before.sources.keys() <= after.sources.keys()
        for before, after in pairs
        if isinstance(before, SetupRun) and isinstance(after, SetupRun)
    )


def notes(simulator: Simulator, results: Results, toggles: list[Toggle]) -> Iterator[str]:
    """What setup.py asked or did, whose effect no world has shown."""
    for word, result in zip(("without", "with"), results.values(), strict=False):
        if isinstance(result, SetupFailure):
            yield f"the build {word} CUDA, for which setup.py fails: {result.output[-1]}"
    read = {name for result in results.values() for name in result.variables}
    names = sorted(read - _HANDLED_VARIABLES - {toggle.name for toggle in toggles})
    environ, noted = simulator.context.environ, simulator.noted
    outside = filter(is_project_code, simulator.copy.outside(noted["paths"]))
    lists = {
        "the effect of changing": [f"{n} ({'set' if n in environ else 'unset'})" for n in names],
        "the programs that setup.py starts, and their effect on another machine:": noted[
            "programs"
        ],
        "what setup.py looks for outside the project, or copies from there:": [*outside],
        "what setup.py installs or changes outside its folder, which was stopped:": noted[
            "stopped"
        ],
    }
    for title, items in lists.items():
        if shown := sorted(f"{i:.120}" for i in items if not _ANSWERED_BY_EACH_WORLD.fullmatch(i)):
            yield f"{title} {some(shown, most=20)}"
