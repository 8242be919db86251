"""Corrects the compiler options that were right when a project was written, and fail today."""

import re
from collections.abc import Sequence

from opforge.base import defaults
from opforge.base.versions import release_of
from opforge.cxx.command import arguments, standard_in, words_of
from opforge.toolchain.accelerators.interface import Toolkit
from opforge.toolchain.survey import Toolchain

_STANDARD = r"--?std=(?:c|gnu)\+\+\w+"  # also within -Xcompiler


def corrected(
    words: Sequence[str], toolchain: Toolchain, asker: str, *, uses_aten: bool
) -> tuple[list[str], list[str]]:
    """Returns the options, and a sentence for each change. `asker` is where they come from."""
    torch, toolkit, found, notes = toolchain.target.torch, toolchain.toolkit, [*words], []
    is_recent = release_of(torch.version) >= release_of(defaults.table("torch")["first-cxx20"])
    needed = torch.cxx_standard if is_recent else 17
    joined = words_of(
        item._replace(words=(f"-std={item.value}",)) if item.name == "-std" else item
        for item in arguments(words)
    )
    asked = [standard_in([word]) for word in re.findall(_STANDARD, " ".join(joined))]
    if uses_aten and (lowest := min(filter(None, asked), default=needed)) < needed:
        found = [re.sub(_STANDARD, lambda std: _at_least(std[0], needed), w) for w in joined]
        notes.append(
            f"{asker} asks for C++{lowest}; using C++{needed}, which torch {torch.version} needs"
        )
    if toolkit:
        found, dropped = toolkit.accelerator.without_dropped(arguments(found), toolkit)
        notes += [of_dropped(dropped, toolkit, asker)] if dropped else []
    return found, notes


def of_dropped(names: Sequence[str], toolkit: Toolkit, asker: str) -> str:
    compiler = f"{toolkit.accelerator.compiler_name} {toolkit.version}"
    return f"{asker} asks for {' '.join(names)}, which {compiler} has dropped; building the rest"


def _at_least(option: str, needed: int) -> str:
    is_lower = (standard_in([option]) or needed) < needed
    return f"{option.partition('++')[0]}++{needed}" if is_lower else option
