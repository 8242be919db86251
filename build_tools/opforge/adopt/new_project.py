"""The files of a small working project, made from `template/`.

In a template, `@key@` stands for a value, and a line that starts with `@cuda@` needs `--cuda`.
"""

import keyword
import re
import sys
import textwrap
from pathlib import Path

import tomlkit

from opforge.base import defaults
from opforge.base.errors import ConfigError
from opforge.base.versions import python_tag, release_of
from opforge.codegen.operators.cpp_types import RESERVED_WORDS
from opforge.project import origin
from opforge.project.globs import walk
from opforge.project.model import underscored
from opforge.project.settings import FIRST_STABLE_TORCH
from opforge.release.builders import cibuildwheel

_TEMPLATE = Path(__file__).with_name("template")
_TAKEN = {"opforge", "torch", "tests", "at", "aten", "c10", "std", *sys.stdlib_module_names}


def render(name: str, *, with_gpu_kernel: bool) -> dict[str, str]:
    """Content by relative path."""
    _check_name(name)
    pythons = defaults.table("python")["released-for"]
    toolkit = defaults.table("cuda")["toolkit-of-default-torch"]
    values = {
        "name": name,
        "package": underscored(name),
        "min_torch": FIRST_STABLE_TORCH,
        "oldest_python": min(pythons[0], "{}.{}".format(*sys.version_info), key=release_of),
        "oldest_python_tag": python_tag(pythons[0]),
        "toolkit": toolkit,
        "toolkit_major": toolkit.partition(".")[0],
        "requirement": tomlkit.string(origin.requirement()).as_string(),
        "cibuildwheel": "\n".join(_setting(*item) for item in cibuildwheel.defaults().items()),
    }
    contents = {}
    for template in walk(_TEMPLATE):
        path = template.removesuffix(".in").replace("dot-", ".")
        if with_gpu_kernel or not path.endswith((".cu", ".clangd")):
            text = (_TEMPLATE / template).read_text()
            text = re.sub(r"(?m)^@cuda@(.*\n)", r"\1" if with_gpu_kernel else "", text)
            text = re.sub(r"@(\w+)@", lambda match: values[match[1]], text)
            contents[path.replace("/package/", f"/{values['package']}/")] = text
    return contents


def _setting(key: str, value: str) -> str:
    lines = textwrap.wrap(value, 96, break_on_hyphens=False, subsequent_indent="  ")
    text = " \\\n".join(lines)
    return f'{key} = """\\\n{text}"""' if len(lines) > 1 else f'{key} = "{value}"'


def _check_name(name: str) -> None:
    """It becomes a distribution, a Python package and a C++ namespace."""
    package = underscored(name)
    is_free = package not in _TAKEN | RESERVED_WORDS and not keyword.iskeyword(package)
    is_valid = re.fullmatch(r"[A-Za-z]([A-Za-z0-9._-]*[A-Za-z0-9])?", name)
    if not (is_free and is_valid):
        raise ConfigError(
            f"the folder's name becomes the package's, which cannot be {name!r}",
            fix="use letters, digits and dashes, and no word that Python, C++ or torch has taken",
        )
