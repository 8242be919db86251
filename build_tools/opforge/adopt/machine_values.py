"""Takes out of an observation the values that only held for one machine."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from opforge.adopt import options, questions
from opforge.adopt.worlds import Extension, Observation, SetupRun, WorldKind
from opforge.base.log import some
from opforge.project import requirements

_KINDS: tuple[WorldKind, ...] = ("cpu", "cuda")


def without_them(seen: Observation, root: Path, notes: list[str]) -> Observation:
    """A value is a machine's if another machine gets the same text with other numbers in it."""
    varying: set[str] = set()
    for kind in _KINDS:
        usual, *others = [set(_texts(run)) for run in seen.machines(kind).values()] or [set()]
        for other in others:
            shapes = {*map(_shape, other - usual)}
            changed = {text for text in usual ^ other if _shape(text) in shapes}
            varying |= changed if changed & usual else set()
    everything = {text for run in seen.runs for text in _texts(run)}
    varying |= {text for text in everything if text.startswith("-D") and str(root) in text}
    code = (root / "setup.py").read_text("utf-8-sig", errors="replace")
    for question, line, certain, prefixes in questions.dependences(code):
        varying |= {text for text in everything if text.startswith(tuple(prefixes))}
        used = {
            t for t in certain if t in everything or f"-D{t}" in everything or t in _linked(seen)
        }
        if used:
            notes.append(
                f"the test of {question} in line {line} of setup.py; "
                f"as on this machine, these now always hold: {some(sorted(used))}"
            )
    if found := questions.arguments(code):
        notes.append(f"what setup.py builds when it is given {some(found)}; no run had an argument")
    if dropped := sorted(varying & everything):
        notes.append(f"values that depend on the machine, and so are left out: {' '.join(dropped)}")
    results = {
        world: _cleaned(run, varying) if isinstance(run, SetupRun) else run
        for world, run in seen.results.items()
    }
    toggles = [
        toggle._replace(runs={kind: _cleaned(run, varying) for kind, run in toggle.runs.items()})
        for toggle in seen.toggles
    ]
    return replace(seen, results=results, toggles=toggles)


def _texts(run: SetupRun) -> Iterator[str]:
    """Less the architectures and standards, which have rules of their own."""
    yield from _dependencies(run)
    for extension in run.extensions:
        yield from map(_as_option, extension["define_macros"])
        for option in options.paired([*extension["cxx"], *extension["nvcc"]]):
            if not options.is_settled_apart(option):
                yield " ".join(option)


def _linked(seen: Observation) -> set[str]:
    """The extensions, with their sources and libraries."""
    extensions = (item for run in seen.runs for item in run.extensions)
    return {t for item in extensions for t in (item["name"], *item["sources"], *item["libraries"])}


def _dependencies(run: SetupRun) -> list[str]:
    listed = run.metadata["install_requires"] or []
    return listed.splitlines() if isinstance(listed, str) else list(listed)


def _as_option(macro: tuple[str, str | None]) -> str:
    return f"-D{macro[0]}" if macro[1] is None else f"-D{macro[0]}={macro[1]}"


def _shape(text: str) -> str:
    return re.sub(r"\d+", "0", text)


def _cleaned(run: SetupRun, varying: set[str]) -> SetupRun:
    def kept(words: Iterable[str]) -> list[str]:
        pairs = options.paired(list(words))
        return [word for option in pairs if " ".join(option) not in varying for word in option]

    extensions: list[Extension] = [
        {
            **item,
            "define_macros": [m for m in item["define_macros"] if _as_option(m) not in varying],
            "cxx": kept(item["cxx"]),
            "nvcc": kept(item["nvcc"]),
        }
        for item in run.extensions
    ]
    needed = [requirements.name_of(t) if t in varying else t for t in _dependencies(run)]
    return replace(run, extensions=extensions, metadata=run.metadata | {"install_requires": needed})
