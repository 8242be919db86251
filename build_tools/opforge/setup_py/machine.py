"""The machine as a setup.py is to see it, so that USE_CUDA does what it says."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from opforge.base import files, process
from opforge.base.context import Environ
from opforge.base.versions import release_of
from opforge.compile import programs
from opforge.plan.architectures import architectures_of_build
from opforge.plan.model import Purpose
from opforge.project.flags import Choices
from opforge.project.model import Project
from opforge.toolchain.survey import Toolchain

FLAG = "USE_CUDA"

_ARCHITECTURES = "TORCH_CUDA_ARCH_LIST"
_TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDACXX")
_ASKS_FOR_CUDA = re.compile(
    rb"""["'](?!(?:\w+_)?(?:NO|NOT|DONT|SKIP|DISABLE)_)"""
    rb"""((?:\w+_)?(?:FORCE|USE|WITH|BUILD|ENABLE)_CUDA(?:_EXT|_OPS)?)["']"""
)


class Machine(NamedTuple):
    environ: dict[str, str]
    pretence: dict[str, Any]
    """What the driver makes torch report."""
    switches: list[str]
    """The variables by which setup.py seems to be asked for CUDA."""

    def with_switches_at_zero(self) -> "Machine":
        """A setup.py may take any value for yes, so this is only for one that defaults to yes."""
        return self._replace(environ=self.environ | dict.fromkeys(self.switches, "0"))


def describe(
    project: Project, choices: Choices, toolchain: Toolchain, purpose: Purpose, environ: Environ
) -> Machine:
    toolkit, requested = toolchain.toolkit, choices.requested(FLAG)
    found = _ASKS_FOR_CUDA.findall((project.root / "setup.py").read_bytes())
    switches = sorted({name.decode() for name in found})
    given = {name: option.value for name, option in choices.options.items()}
    given |= switch_variables(project, choices)
    variables = {**environ, **given, "TORCH_NO_COMPILER_WRAPPER": "1"}
    # With ninja at hand, torch works out the commands as it does in most builds.
    folders = [*os.get_exec_path(environ), os.path.dirname(programs.find("ninja", environ))]
    pretence: dict[str, Any] = {}
    if requested is False:
        unset = (*switches, *_TOOLKIT_VARIABLES)
        variables = {name: value for name, value in variables.items() if name not in unset}
        variables["CUDA_VISIBLE_DEVICES"], pretence = "", {"gpu": None}
        folders = [without_nvcc(folder, project.build_root / "setup") for folder in folders]
    elif toolkit:
        architectures = architectures_of_build(choices, toolchain, purpose).names
        variables.setdefault("CUDA_HOME", toolkit.folder)
        if _ARCHITECTURES in given or not toolchain.local_gpus:
            variables[_ARCHITECTURES] = ";".join(architectures)
        if requested:
            variables = dict.fromkeys(switches, "1") | variables
            if not process.which("nvcc", environ):
                folders.append(os.path.dirname(toolkit.compiler))
        if requested and not toolchain.local_gpus:
            version = toolkit.accelerator.version_in(toolchain.target.torch) or toolkit.version
            gpu = {"home": variables["CUDA_HOME"], "version": version}
            pretence = {"gpu": gpu | {"capability": release_of(architectures[-1])}}
    return Machine(variables | {"PATH": os.pathsep.join(folders)}, pretence, switches)


def switch_variables(project: Project, choices: Choices) -> dict[str, str]:
    """The flags that the user has set, and those that the project turns on by default."""
    own = (name for name in project.settings.flags if name in choices.declared)
    by_default = {name: "1" for name in own if choices.declared[name].default}
    return by_default | {name: str(int(switch.on)) for name, switch in choices.switches.items()}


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
