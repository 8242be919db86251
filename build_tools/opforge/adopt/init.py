"""`opforge init`: writes a small working project from `template/`.

In a template, `@key@` stands for a value, and a line that starts with `@cuda@` needs `--cuda`.
"""

import keyword
import os
import re
import shlex
import sys
import textwrap
from pathlib import Path

import tomlkit

from opforge.adopt import origin
from opforge.base import files, log
from opforge.base.errors import ConfigError
from opforge.codegen.operators.cpp_types import RESERVED_WORDS
from opforge.project.globs import walk
from opforge.project.loading import underscored
from opforge.release.builders import cibuildwheel as cibw

_TEMPLATE = Path(__file__).with_name("template")
_KEPT_IF_PRESENT = ("README.md", ".gitignore")  # a new repository often has them
_TAKEN = {"opforge", "torch", "tests", "at", "aten", "c10", "std", *sys.stdlib_module_names}


def init(folder: Path, *, cuda: bool) -> None:
    root = folder.resolve()
    _check_name(root.name)
    contents = _render(root.name, cuda)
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
        if name not in present:
            files.write_if_changed(root / name, text)
        log.say(f"  {'kept your' if name in present else 'wrote'} {name}")
    origin.warn_if_local()
    log.say(f"Next: cd {shlex.quote(str(folder))} && opforge test")


def _package(name: str) -> str:
    return underscored(name)


def _render(name: str, cuda: bool) -> dict[str, str]:
    values = {
        "name": name,
        "package": _package(name),
        "requirement": tomlkit.string(origin.requirement()).as_string(),
        "cibuildwheel": "\n".join(_setting(*item) for item in cibw.defaults().items()),
    }
    contents = {}
    for template in walk(_TEMPLATE):
        path = template.removesuffix(".in").replace("dot-", ".")
        if cuda or not path.endswith(".cu"):
            text = (_TEMPLATE / template).read_text()
            text = re.sub(r"(?m)^@cuda@(.*\n)", r"\1" if cuda else "", text)
            text = re.sub(r"@(\w+)@", lambda match: values[match[1]], text)
            contents[path.replace("/package/", f"/{values['package']}/")] = text
    return contents


def _setting(key: str, value: str) -> str:
    lines = textwrap.wrap(value, 96, break_on_hyphens=False, subsequent_indent="  ")
    text = " \\\n".join(lines)
    return f'{key} = """\\\n{text}"""' if len(lines) > 1 else f'{key} = "{value}"'


def _check_name(name: str) -> None:
    """It becomes a distribution, a Python package and a C++ namespace."""
    package = _package(name)
    is_free = package not in _TAKEN | RESERVED_WORDS and not keyword.iskeyword(package)
    is_valid = re.fullmatch(r"[A-Za-z]([A-Za-z0-9._-]*[A-Za-z0-9])?", name)
    if not (is_free and is_valid):
        raise ConfigError(
            f"the folder's name becomes the package's, which cannot be {name!r}",
            fix="use letters, digits and dashes, and no word that Python, C++ or torch has taken",
        )
