"""The machine as a setup.py is to see it, so that USE_CUDA and USE_ROCM do what they say."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from opforge.base import files, process
from opforge.base.context import Context, Environ
from opforge.base.versions import release_of
from opforge.cxx import includes
from opforge.plan.architectures import architectures_of_build
from opforge.plan.model import Purpose
from opforge.project import flags
from opforge.project.flags import ENVIRONMENT, Choices
from opforge.project.model import Project
from opforge.toolchain import accelerators
from opforge.toolchain.survey import Toolchain
from opforge.toolchain.target import Torch

# The two that torch's builder has commands for.
CUDA, ROCM = accelerators.named("cuda"), accelerators.named("rocm")

_TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDACXX", "ROCM_HOME", "ROCM_PATH")
_AS_TORCH_SPELLS = re.compile(r"\d+\.\d[af]?(\+PTX)?([ ;]\d+\.\d[af]?(\+PTX)?)*")
_ASKS_FOR_A_GPU = re.compile(
    rb"""["'](?!(?:\w+_)?(?:NO|NOT|DONT|SKIP|DISABLE)_)"""
    rb"""((?:\w+_)?(?:FORCE|USE|WITH|BUILD|ENABLE)_(?:CUDA|ROCM|HIP)(?:_EXT|_OPS)?)["']"""
)


class Machine(NamedTuple):
    environ: dict[str, str]
    pretence: dict[str, Any]
    """What the driver makes torch report."""
    switches: list[str]
    """The variables by which setup.py seems to be asked for GPU code."""

    @property
    def is_without_gpus(self) -> bool:
        return self.pretence == {"gpu": None}

    def with_gpu(self, architecture: str) -> "Machine":
        """For one that pretends a GPU: the same with another."""
        gpu = self.pretence["gpu"]
        properties = _properties(architecture, is_amd="is_amd" in gpu)
        return self._replace(pretence={"gpu": gpu | properties})

    def with_switches_at_zero(self) -> "Machine":
        """A setup.py may take any value for yes, so this is only for one that defaults to yes."""
        return self._replace(environ=self.environ | dict.fromkeys(self.switches, "0"))


def describe(
    project: Project, choices: Choices, toolchain: Toolchain, purpose: Purpose, environ: Environ
) -> Machine:
    toolkit, torch = toolchain.toolkit, toolchain.target.torch
    is_amd = toolkit.accelerator is ROCM if toolkit else _is_for_amd(choices, torch)
    own, other = (ROCM, CUDA) if is_amd else (CUDA, ROCM)
    requested, home = choices.requested(own.flag), "ROCM_HOME" if is_amd else "CUDA_HOME"
    switches = _switches_in(includes.read(f"{project.root}/setup.py").encode(), is_amd=is_amd)
    given = {name: option.value for name, option in choices.options.items()}
    given |= switch_variables(project, choices)
    given.pop(other.flag, None)  # it can only be 0, which a setup.py may take for yes
    # The user's variables arrive as they are, unless the settings make flags of them.
    users = {name for name, switch in choices.switches.items() if switch.origin == ENVIRONMENT}
    users = (users & environ.keys()) - project.settings.flags.keys()
    variables = {**environ, **{name: given[name] for name in given.keys() - users}}
    folders = [os.path.dirname(toolchain.target.python.executable), *os.get_exec_path(environ)]
    pretence: dict[str, Any] = {}
    if requested is False:
        unset = (*switches, *_TOOLKIT_VARIABLES)
        variables = {name: value for name, value in variables.items() if name not in unset}
        variables["CUDA_VISIBLE_DEVICES"], pretence = "", {"gpu": None}
        folders = [without_nvcc(folder, project.build_root) for folder in folders]
    elif toolkit:
        architectures = architectures_of_build(choices, toolchain, purpose).names
        variables.setdefault(home, toolkit.folder)
        listed = variables.get(own.architectures_option)
        is_ours = own.architectures_option in given and not _AS_TORCH_SPELLS.fullmatch(listed or "")
        if is_ours or not (listed or toolchain.local_gpus):
            variables[own.architectures_option] = ";".join(architectures)
        if requested:
            variables = dict.fromkeys(switches, "1") | variables
            if not process.which(own.compiler_name, environ):
                folders.append(os.path.dirname(toolkit.compiler))
        # A wheel is for other machines, so it must not lose its GPU code for want of a GPU here.
        version = toolkit.accelerator.version_in(torch) or toolkit.version
        is_usable = release_of(version)[0] == release_of(toolkit.version)[0]
        if (requested or (purpose == "wheel" and is_usable)) and not toolchain.local_gpus:
            gpu = {"home": variables[home], "version": version}
            pretence = {"gpu": gpu | _properties(architectures[-1], is_amd=is_amd)}
    return Machine(
        variables | {"PATH": os.pathsep.join(dict.fromkeys(folders))}, pretence, switches
    )


def read_flags(
    project: Project, given: Mapping[str, str], origin: str, context: Context
) -> Choices:
    """A variable such as DEBUG=2 is the project's own, and none of opforge's business."""
    built_in = accelerators.built_in_flags()
    names = {spelling for name in built_in.switches for spelling in (name, flags.opposite(name))}

    def is_foreign(name: str, value: str) -> bool:
        if name == "MAX_JOBS":
            return not value.strip().strip("0").isdecimal()
        return name in names and value.strip().lower() not in flags.WORDS

    environ = {n: value for n, value in context.environ.items() if not is_foreign(n, value)}
    return flags.read(project, given, origin, built_in, context._replace(environ=environ))


def switch_variables(project: Project, choices: Choices) -> dict[str, str]:
    """The flags that the user has set, and those that the project turns on by default."""
    own = (name for name in project.settings.flags if name in choices.declared)
    by_default = {name: "1" for name in own if choices.declared[name].default}
    return by_default | {name: str(int(switch.on)) for name, switch in choices.switches.items()}


def is_cuda_switch(variable: str) -> bool:
    """Whether it is named like FORCE_CUDA."""
    return bool(_switches_in(f"'{variable}'".encode(), is_amd=False))


def without_nvcc(folder: str, scratch: Path) -> str:
    """A folder that holds nvcc is replaced by one with links to its other programs."""
    if not os.path.exists(f"{folder}/nvcc"):
        return folder
    links = scratch / f"path-{files.fingerprint(folder, files.signature(folder))}"
    if not links.exists():
        with files.replacing(links) as partial:
            partial.mkdir()
            for name in set(os.listdir(folder)) - {"nvcc"}:
                (partial / name).symlink_to(os.path.abspath(f"{folder}/{name}"))
    return str(links)


def _is_for_amd(choices: Choices, torch: Torch) -> bool:
    """In a build that has no toolkit. USE_CUDA=0 alone then still turns all GPU code off."""
    is_undecided = choices.requested(ROCM.flag) is None and choices.requested(CUDA.flag) is False
    return ROCM.version_in(torch) is not None and not is_undecided


def _switches_in(setup_py: bytes, *, is_amd: bool) -> list[str]:
    """Most take their switch for CUDA to mean ROCm too, unless they have one like it for ROCm."""
    found = {name.decode() for name in _ASKS_FOR_A_GPU.findall(setup_py)}
    for_cuda = {name for name in found if "_CUDA" in name}
    twins = {re.sub("_(ROCM|HIP)", "_CUDA", name) for name in found - for_cuda}
    return sorted(found - twins if is_amd else for_cuda)


def _properties(architecture: str, *, is_amd: bool) -> dict[str, Any]:
    if not is_amd:
        return {"capability": release_of(architecture)}
    # torch reports (9, 4) for gfx942, and (11, 0) for gfx1100.
    digits = re.match(r"gfx(1\d|\d)-?(\d?)", architecture)
    capability = (int(digits[1]), int(digits[2] or 0)) if digits else (9, 0)
    return {"capability": capability, "is_amd": True, "amd_name": architecture}
