"""Reads TORCH_CUDA_ARCH_LIST and chooses among the architectures that one nvcc supports."""

import re
from collections.abc import Iterable, Sequence

from opforge.base import defaults
from opforge.base.errors import ConfigError, near_match
from opforge.base.versions import release_of
from opforge.cxx.command import ARCHITECTURE_OPTIONS, CompilerArgument, words_of
from opforge.runtime.gpus import runs_on
from opforge.toolchain.accelerators.interface import Toolkit

_GENERATIONS = {
    "maxwell": ("5.0", "5.2"),
    "pascal": ("6.0", "6.1"),
    "volta": ("7.0",),
    "turing": ("7.5",),
    "ampere": ("8.0", "8.6"),
    "ada": ("8.9",),
    "lovelace": ("8.9",),
    "hopper": ("9.0",),
    "blackwell": ("10.0", "12.0"),
}
_NUMBER = re.compile(r"(?:sm_?|compute_?)?([0-9]{1,2})\.?([0-9])([af]?)(?:-real|-virtual)?")
PTX = "+PTX"


def for_wheels(toolkit: Toolkit) -> tuple[str, ...]:
    """What a wheel is built for. PTX of the newest serves the generations after it."""
    wanted, supported = defaults.table("cuda")["wheel-architectures"], toolkit.architectures
    *older, newest = [arch for arch in wanted if arch in supported] or ordered(supported)[:1]
    return (*older, newest + PTX)


def local(gpus: Iterable[str], toolkit: Toolkit) -> tuple[str, ...]:
    """The local GPUs' architectures. PTX stands in for one that is unknown to nvcc, or absent."""
    supported, fallback = toolkit.architectures, ordered(toolkit.architectures)[0] + PTX
    return tuple(ordered({gpu if gpu in supported else fallback for gpu in gpus})) or (fallback,)


def fit(own: Sequence[str], wanted: Sequence[str], toolkit: Toolkit) -> tuple[str, ...]:
    """For each wanted architecture, the newest of `own` whose code runs there."""
    supported = toolkit.architectures
    possible = [arch for arch in own if arch.removesuffix(PTX) in supported]
    chosen = set()
    families = [arch.removesuffix(PTX) for arch in wanted if "f" in arch]
    members = [arch for arch in supported if any(runs_on(f, release_of(arch)) for f in families)]
    for gpu in map(release_of, (*wanted, *members)):
        running = [arch for arch in possible if runs_on(arch, gpu)]
        chosen |= {arch for arch in running if release_of(arch) == max(map(release_of, running))}
    return tuple(ordered(chosen))


def is_dropped(arch: str, toolkit: Toolkit) -> bool:
    return release_of(arch) < release_of(ordered(toolkit.architectures)[0])


def without_dropped(
    items: Sequence[CompilerArgument], toolkit: Toolkit
) -> tuple[list[str], list[str]]:
    """The PTX of a dropped architecture served all later GPUs, so the oldest one takes it over."""
    kept, dropped, had_ptx = [], [], False
    for item in items:
        number = _NUMBER.search(item.value) if item.name in ARCHITECTURE_OPTIONS else None
        if number and is_dropped(arch := f"{number[1]}.{number[2]}", toolkit):
            dropped.append(arch)
            had_ptx |= item.name == "-arch" or "compute" in re.sub(r"arch=\w+", "", item.value)
        else:
            kept.append(item)
    if not (had_ptx or any(item.name in ARCHITECTURE_OPTIONS for item in kept)):
        return words_of(items), []
    ptx = nvcc_flags([ordered(toolkit.architectures)[0] + PTX])[1:] if had_ptx else []
    return [*words_of(kept), *ptx], ordered({*dropped})


def read(text: str, where: str, every: tuple[str, ...]) -> tuple[str, ...]:
    words = re.split(r"""[\s;,:|'"\[\]]+""", re.sub(r"\s*\+\s*", "+", text.lower()))
    with_ptx: dict[str, bool] = {}
    for word in filter(None, words):
        for arch, ptx in _expand(word, where, every):
            with_ptx[arch] = with_ptx.get(arch, False) or ptx
    return tuple(arch + PTX * with_ptx[arch] for arch in ordered(with_ptx))


def nvcc_flags(archs: Iterable[str]) -> list[str]:
    """nvcc's options for these. ccache would mistake the short form, -gencode, for -g."""
    flags = []
    for arch in archs:
        code = arch.removesuffix(PTX).replace(".", "")
        flags.append(f"--generate-code=arch=compute_{code},code=sm_{code}")
        if arch.endswith(PTX):
            flags.append(f"--generate-code=arch=compute_{code},code=compute_{code}")
    return flags


def _expand(word: str, where: str, every: tuple[str, ...]) -> list[tuple[str, bool]]:
    name = word.removesuffix("+ptx")
    if name in ("all", "common") and every:
        return [(arch.removesuffix(PTX), arch.endswith(PTX)) for arch in every]
    if name in _GENERATIONS:  # as in torch, a generation's newest member comes with PTX
        return [(arch, arch == _GENERATIONS[name][-1]) for arch in _GENERATIONS[name]]
    number = _NUMBER.fullmatch(name)
    if number is None:
        match = near_match(name, _GENERATIONS)
        raise ConfigError(
            f"{where} has {word!r}, which is no architecture",
            fix=f"did you mean {match}?" if match else "write 8.0, sm_90a, 12.0+PTX or Hopper",
        )
    ptx = name != word or name.startswith("compute") or name.endswith("-virtual")
    return [(f"{int(number[1])}.{number[2]}{number[3]}", ptx)]


def ordered(archs: Iterable[str]) -> list[str]:
    return sorted(archs, key=lambda arch: (int(arch.partition(".")[0]), arch))
