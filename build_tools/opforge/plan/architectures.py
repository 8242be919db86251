"""Chooses the GPU architectures of a build, and of the files that name their own."""

from opforge.base.errors import ConfigError
from opforge.plan import corrections
from opforge.plan.model import Architectures, Purpose
from opforge.project.flags import Choices
from opforge.toolchain.accelerators.interface import Toolkit
from opforge.toolchain.survey import Toolchain

_NO_GPU = "no GPU was found"


def architectures_of_build(
    choices: Choices, toolchain: Toolchain, purpose: Purpose
) -> Architectures:
    toolkit = toolchain.toolkit
    if toolkit is None:
        return Architectures((), "no accelerator is on")
    accelerator = toolkit.accelerator
    listed = choices.options.get(accelerator.architectures_option)
    if listed and listed.value.lower() != "native":
        names, option = (
            accelerator.parse_architectures(listed.value, toolkit),
            accelerator.architectures_option,
        )
        dropped = [
            n for n in accelerator.read_architectures(listed.value, option, names) if n not in names
        ]
        notes = (corrections.of_dropped(dropped, toolkit, option),) if dropped else ()
        return Architectures(names, listed.origin, notes)
    if purpose == "wheel" and listed:
        raise ConfigError(
            f"{accelerator.architectures_option}=native ({listed.origin}) "
            "would tie a wheel to this machine",
            fix="name the architectures; `opforge info` shows the local ones",
        )
    if purpose == "wheel":
        return Architectures(accelerator.wheel_architectures(toolkit), "default for wheels")
    origin = "the local GPU" if toolchain.local_gpus else _NO_GPU
    return Architectures(accelerator.local_architectures(toolchain.local_gpus, toolkit), origin)


def fitting(
    wanted: Architectures, toolkit: Toolkit | None, own: tuple[str, ...]
) -> tuple[str, ...]:
    """A build for all GPUs takes all of `own`, and a build for none in particular takes one."""
    if toolkit is None:
        return own
    accelerator = toolkit.accelerator
    if wanted.origin != _NO_GPU and wanted.names != accelerator.wheel_architectures(toolkit):
        return accelerator.fit_architectures(own, wanted.names, toolkit)
    possible = accelerator.fit_architectures(own, toolkit.architectures, toolkit)
    return possible[:1] if wanted.origin == _NO_GPU else possible
