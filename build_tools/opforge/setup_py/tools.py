"""What a setup.py needs and the target lacks. It is installed apart from the target."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from opforge.base import files
from opforge.base.context import Context, Environ
from opforge.inputs.probe_cache import Findings, ProbeCache
from opforge.project import requirements
from opforge.toolchain.environments import VirtualEnvironment
from opforge.toolchain.target import Target

_WITH_EDITABLE_WHEELS = "setuptools>=64"
# What the last line of a failed run may say, and the requirement that helps.
_REMEDIES = {
    r"No module named 'pkg_resources'|argument 'dry_run'": "setuptools<81",
    r"(No module named|cannot import).*\b(easy_install|package_index)\b": "setuptools<80",
    r"No module named 'distutils\.(msvc9?compiler|command\.(upload|register))": "setuptools<74",
    r"'packaging' from 'pkg_resources'|named '(pkg_resources|setuptools)\.extern": "setuptools<70",
    r"invalid command 'editable_wheel'": _WITH_EDITABLE_WHEELS,
}


class SetupTools:
    def __init__(self, folder: Path, target: Target, declared: Sequence[str]) -> None:
        """`declared` is build-system.requires."""
        self._folder, self._target = folder, target
        self._declared, self._notes = declared, folder / "asked.json"

    @property
    def asked_for(self) -> list[str]:
        """What earlier runs of setup.py turned out to need."""
        return list(files.load_state(self._notes, 1).get("requirements", ()))

    @property
    def requirements(self) -> list[str]:
        asked, left_out = self.asked_for, ["opforge", "torch"]
        left_out += ["setuptools"] if _WITH_EDITABLE_WHEELS in asked else []
        declared = (text for text in self._declared if requirements.name_of(text) not in left_out)
        others = (text for text in asked if requirements.name_of(text) != "torch")
        return [*dict.fromkeys([*declared, *others])]

    def added_to(self, environ: Environ, context: Context) -> dict[str, str]:
        """Installs what is missing, and returns the variables under which the target has it."""
        wanted, search_path = self.requirements, self._target.python.search_path
        is_chosen = any(requirements.name_of(text) == "setuptools" != text for text in wanted)
        wanted.append("wheel" if is_chosen else "setuptools>=70.1")  # which makes wheels by itself
        question = ("lacking", wanted, search_path)
        self._folder.mkdir(parents=True, exist_ok=True)
        missing = ProbeCache(self._folder).get(question, lambda: self._missing(wanted))["missing"]
        if not missing:
            return dict(environ)
        key = files.fingerprint(wanted, missing)  # pip leaves out what the target has
        environment = VirtualEnvironment(self._folder / f"tools-{key[:10]}")
        older = [text for text in self.asked_for if text in _REMEDIES.values() and "<" in text]
        if older and not environment.has(wanted):
            context.log.warn(f"setup.py uses what setuptools has removed; it gets {min(older)}")
        environment.create_over(self._target, context.environ)
        environment.install(wanted, context)
        first = {"PYTHONPATH": environment.site_packages, "PATH": environment.python.parent}
        lists = {name: [str(folder), environ.get(name)] for name, folder in first.items()}
        return {**environ, **{n: os.pathsep.join(filter(None, v)) for n, v in lists.items()}}

    def learn(self, setup_requires: Sequence[str], output: Sequence[str]) -> bool:
        """Whether the run that printed `output` lacked something which the next one will have."""
        known, asked = self.asked_for, [*setup_requires]
        asked += [text for sign, text in _REMEDIES.items() if re.search(sign, "".join(output[-1:]))]
        new = [text for text in dict.fromkeys(asked) if text not in known]
        files.save_state(self._notes, 1, {"requirements": [*known, *new]})
        return bool(new)

    def _missing(self, wanted: list[str]) -> Findings:
        from importlib.metadata import distributions

        from packaging.requirements import InvalidRequirement, Requirement

        python = self._target.python

        def is_there(text: str) -> bool:
            try:
                item = Requirement(text)
            except InvalidRequirement:
                return False  # pip will say what is wrong with it
            found = next(iter(distributions(name=item.name, path=python.search_path)), None)
            fits = found and item.specifier.contains(found.version, prereleases=True)
            return bool(fits) and not (item.url or item.extras)

        return Findings(
            {"missing": [text for text in wanted if not is_there(text)]}, python.search_path
        )
