"""The environment in which a setup.py runs: the target's packages, and what else it needs."""

from collections.abc import Sequence
from pathlib import Path

from opforge.base import files
from opforge.base.context import Context
from opforge.project import requirements
from opforge.toolchain.environments import VirtualEnvironment
from opforge.toolchain.target import Target

_WITH_PKG_RESOURCES = "setuptools<81"


class SetupTools:
    def __init__(self, folder: Path, target: Target, declared: Sequence[str]) -> None:
        """`declared` is build-system.requires."""
        self._environment, self._target = VirtualEnvironment(folder), target
        self._declared, self._notes = declared, folder / "asked.json"
        self.python = self._environment.python

    @property
    def asked_for(self) -> list[str]:
        """What earlier runs of setup.py turned out to need."""
        return list(files.load_state(self._notes, 1).get("requirements", ()))

    @property
    def requirements(self) -> list[str]:
        wanted = dict.fromkeys([*self._declared, *self.asked_for])
        return [text for text in wanted if requirements.name_of(text) not in ("opforge", "torch")]

    def prepare(self, context: Context, *, makes_wheels: bool) -> None:
        wanted = self.requirements
        if makes_wheels:  # only from 70.1 on does setuptools do that by itself
            names = {text: requirements.name_of(text) for text in wanted}
            is_chosen = any(name == "setuptools" != text for text, name in names.items())
            wanted.append("wheel" if is_chosen else "setuptools>=70.1")
        self._environment.create_over(self._target, context.environ)
        self._environment.install(wanted, context)

    def add(self, setup_requires: Sequence[str], output: Sequence[str]) -> bool:
        """Whether the run that printed `output` lacked something which the next one will have."""
        known, asked = self.asked_for, [*setup_requires]
        if output and "No module named 'pkg_resources'" in output[-1]:
            asked.append(_WITH_PKG_RESOURCES)
        new = [text for text in dict.fromkeys(asked) if text not in known]
        files.save_state(self._notes, 1, {"requirements": [*known, *new]})
        return bool(new)
