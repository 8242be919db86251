"""`opforge init`: writes a small working project, and overwrites nothing."""

import os
import shlex
from pathlib import Path

from opforge.adopt import new_project
from opforge.base import ownership
from opforge.base.errors import ConfigError
from opforge.base.log import Logger
from opforge.project import origin

_KEPT_IF_PRESENT = ("README.md", ".gitignore")  # a new repository often has them


def init(folder: Path, log: Logger, *, with_gpu_kernel: bool) -> None:
    root = folder.resolve()
    contents = new_project.render(root.name, with_gpu_kernel=with_gpu_kernel)
    present = [name for name in contents if os.path.lexists(root / name)]
    parents = {parent for name in contents for parent in (root / name).parents}
    in_the_way = [str(path) for path in parents if os.path.lexists(path) and not path.is_dir()]
    in_the_way += [str(root / name) for name in present if name not in _KEPT_IF_PRESENT]
    if in_the_way:
        raise ConfigError(
            "init overwrites nothing, and these exist:",
            *sorted(in_the_way),
            fix="name a new folder; `opforge migrate` converts a project that has a setup.py",
        )
    for name, text in contents.items():
        log.say(f"  {'wrote' if ownership.create(root / name, text) else 'kept your'} {name}")
    origin.warn_if_local(log)
    log.say(f"Next: cd {shlex.quote(str(folder))} && opforge test")
