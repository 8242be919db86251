"""What a setup.py built in each world, in the terms of pyproject.toml."""

from typing import NamedTuple

from opforge.adopt.extension import Extension
from opforge.setup_py.simulation.setup_run import SetupRun
from opforge.setup_py.simulation.simulator import Results
from opforge.setup_py.simulation.world import World, WorldKind

Extensions = dict[str, Extension]


class Toggle(NamedTuple):
    """An on/off variable, set to the opposite of its default."""

    name: str
    value: str
    turns_on: bool

    def applied_to(self, world: World) -> World:
        return world._replace(variables=((self.name, self.value),))

    def condition(self, *, is_set: bool) -> str:
        """As `when` spells it."""
        if is_set == self.turns_on:
            return self.name
        return f"NO_{self.name[4:]}" if self.name.startswith("USE_") else f"!{self.name}"


class Observation(NamedTuple):
    results: Results
    """The first two are the usual worlds, without CUDA and with it, which the others vary."""
    toggles: list[Toggle]
    built: dict[World, Extensions]
    """For the worlds in which it ran."""

    @property
    def runs(self) -> list[SetupRun]:
        """Those of the usual worlds."""
        return [run for run in [*self.results.values()][:2] if isinstance(run, SetupRun)]

    @property
    def written(self) -> dict[str, bytes]:
        """A file that several runs write is as the first one leaves it."""
        runs = (run for world, run in reversed(self.results.items()) if world.kind != "rocm")
        return {n: d for run in runs if isinstance(run, SetupRun) for n, d in run.written.items()}

    def machines(self, kind: WorldKind) -> dict[World, Extensions]:
        """The worlds of this kind in which no variable is set."""
        return {w: found for w, found in self.built.items() if w.kind == kind and not w.variables}

    def usual(self, kind: WorldKind, toggle: Toggle | None = None) -> Extensions | None:
        """In the first such world in which it ran."""
        world = next(iter(self.machines(kind)), None)
        return self.built.get(toggle.applied_to(world) if toggle else world) if world else None
