"""Takes out of an observation the values that only held for one machine."""

import re
from pathlib import Path

from opforge.adopt.extension import Words
from opforge.adopt.observation import Observation
from opforge.project import requirements
from opforge.setup_py.simulation.setup_run import SetupRun
from opforge.setup_py.simulation.world import World

_PREFIXES = {"defines": "-D", "cxx-flags": "", "cuda-flags": ""}


def remove(seen: Observation, root: Path, notes: list[str]) -> None:
    """A value is a machine's if another machine gets the same text with other numbers in it."""
    texts = {world: _texts(seen, world) for world in seen.built}
    everything = set[str]().union(*texts.values())
    varying = {text for text in everything if text.startswith("-D") and str(root) in text}
    dropped = set(varying)
    for machines in filter(None, (seen.machines("cpu"), seen.machines("cuda"))):
        usual, *others = map(texts.__getitem__, machines)
        for other in others:
            shapes = {*map(_shape, other - usual)}
            changed = {text for text in usual ^ other if _shape(text) in shapes}
            varying |= changed if changed & usual else set()
            dropped |= changed & usual
    if dropped:
        listed = " ".join(sorted(dropped))
        notes.append(f"values that depend on the machine, and so are left out: {listed}")
    for lists in (item.lists for found in seen.built.values() for item in found.values()):
        for key in _PREFIXES.keys() & lists.keys():
            lists[key] = [words for words in lists[key] if _text(key, words) not in varying]
    for run in (run for run in seen.results.values() if isinstance(run, SetupRun)):
        needed = run.metadata["requires_dist"]
        needed[:] = [requirements.name_of(text) if text in varying else text for text in needed]


def _texts(seen: Observation, world: World) -> set[str]:
    run, extensions = seen.results[world], seen.built[world].values()
    needed = run.metadata["requires_dist"] if isinstance(run, SetupRun) else []
    options = (_text(key, w) for e in extensions for key in _PREFIXES for w in e.lists.get(key, ()))
    return {*options, *(text for text in needed if "extra ==" not in text)}


def _text(key: str, words: Words) -> str:
    return _PREFIXES[key] + " ".join(words)


def _shape(text: str) -> str:
    return re.sub(r"\d+", "0", text)
