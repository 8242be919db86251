"""Finds the Python packages of the target whose headers, libraries or sources a project names."""

import json
import os
from pathlib import Path

from opforge.base import process
from opforge.base.context import Environ
from opforge.inputs.probe_cache import Findings, ProbeCache
from opforge.project import named_folders
from opforge.project.model import Project
from opforge.toolchain.target import Target


def find(project: Project, target: Target, environ: Environ, cache: ProbeCache) -> dict[str, str]:
    """The folder of each one that is installed. Only the plan knows which of them it needs."""
    generators = project.settings.generators
    names = named_folders.names_in(project.root, project.all_inputs)
    values = (named_folders.option_and_value(word)[1] for word in sum(generators.values(), ()))
    names += named_folders.names_in_paths(project.root, values)
    names = sorted({*names} - generators.keys())
    if not names or not target.torch.is_installed:
        return {}
    python = target.python.executable
    key = ("packages", python, names, environ.get("PYTHONPATH"))
    return cache.get(key, lambda: _locate(python, names, environ))


def _locate(python: str, names: list[str], environ: Environ) -> Findings:
    """Looks first in pip's build environment, then in the environment which that one hides."""
    script = Path(__file__).with_name("locate_packages.py")
    folders: dict[str, str] = {}
    looked_at: list[str] = []
    for env in (environ, process.for_other_python(environ)):
        if missing := [name for name in names if name not in folders]:
            failure = f"{python} cannot list its packages"
            output = process.capture([python, script, *missing], failure=failure, env=env)
            answer = json.loads(output.splitlines()[-1])
            folders |= answer["folders"]
            looked_at += [
                os.path.join(place, *name.split(".")[:depth])
                for place in answer["search_path"]
                for name in missing
                for depth in range(name.count(".") + 1)
            ]
    return Findings(folders, [*looked_at, *folders.values()])
