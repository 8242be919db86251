"""Reads PYTORCH_ROCM_ARCH and chooses among the architectures that one hipcc supports."""

import re
from collections.abc import Iterable, Sequence

from opforge.base import defaults
from opforge.base.errors import ConfigError
from opforge.toolchain.accelerators.interface import Toolkit

_NAME = re.compile(r"(?:gfx)?(\d[\da-f]{2,3}|\d+(?:-\d)?-generic)((?::(?:sramecc|xnack)[+-])*)")


def processor_of(architecture: str) -> str:
    """gfx90a for gfx90a:xnack+."""
    return architecture.partition(":")[0]


def for_wheels(toolkit: Toolkit) -> tuple[str, ...]:
    """What a wheel is built for. AMD's code runs on one architecture only, so each needs a name."""
    wanted, supported = defaults.table("rocm")["wheel-architectures"], toolkit.architectures
    return tuple(name for name in wanted if name in supported) or (*supported,)[-1:]


def local(gpus: Iterable[str], toolkit: Toolkit) -> tuple[str, ...]:
    return _ordered({*gpus} & {*toolkit.architectures}) or for_wheels(toolkit)[:1]


def fit(own: Sequence[str], wanted: Sequence[str], toolkit: Toolkit) -> tuple[str, ...]:
    possible = {*map(processor_of, wanted)} & {*toolkit.architectures}
    return tuple(name for name in own if processor_of(name) in possible)


def read(text: str, where: str, every: tuple[str, ...]) -> tuple[str, ...]:
    names: set[str] = set()
    for word in filter(None, re.split(r"""[\s;,|'"\[\]]+|:(?=gfx)""", text.lower())):
        if word == "all" and every:
            names.update(every)
        elif match := _NAME.fullmatch(word):
            features = sorted(set(filter(None, match[2].split(":"))))
            names.add(":".join([f"gfx{match[1]}", *features]))
        else:
            raise ConfigError(
                f"{where} has {word!r}, which is no architecture of AMD's",
                fix="write gfx942, gfx1100 or gfx90a:xnack-; `rocminfo` names those of your GPUs",
            )
    _refuse_overlaps(names, where)
    return _ordered(names)


def _refuse_overlaps(names: Iterable[str], where: str) -> None:
    """The runtime could not choose between gfx90a and gfx90a:xnack+."""
    seen: dict[str, tuple[str, list[str]]] = {}
    for name in sorted(names):
        features = re.findall(r":([a-z]+)", name)
        other, its_features = seen.setdefault(processor_of(name), (name, features))
        if features != its_features or len({*features}) < len(features):
            raise ConfigError(
                f"{where} has {' and '.join(dict.fromkeys((other, name)))}, which is ambiguous",
                fix="name each feature once, in all entries for an architecture or in none",
            )


def _ordered(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(names, key=lambda name: (len(processor_of(name)), name)))
