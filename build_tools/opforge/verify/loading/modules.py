"""Whether Python can import the modules that a wheel's Python code asks for."""

import ast
import json
import os
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path

from opforge import binary
from opforge.base import files
from opforge.package.contents import Contents
from opforge.project.model import Project
from opforge.verify.loading.binaries import WheelBinaries
from opforge.verify.loading.faults import Fault

_INIT_FUNCTIONS = ("PyInit_", "PyInitU_", "PyModExport_")
_CODE = (".py", ".pyc", ".so", ".pyd")
_SHIP_IT = "check its name, and that `packages` has it and nothing excludes it"


def without_init_function(wheel: WheelBinaries, promised: Collection[str]) -> Iterator[Fault]:
    """`promised` are declared as modules, but a package may load even those as plain libraries."""
    for item in (item for item in wheel.all if item.member in wheel.declared):
        module = _module_name(item.member)
        name, exports = module.rpartition(".")[2], binary.read_symbols(item).exports
        found = sorted(symbol for symbol in exports if symbol.startswith(_INIT_FUNCTIONS))
        if not name.isascii() or any(symbol.partition("_")[2] == name for symbol in found):
            continue
        users = (member for member, text in wheel.python.items() if name in text)
        is_imported = any(module in _imports(wheel, member, at_once=False) for member in users)
        if (
            (item.member in promised and (found or not wheel.names_in_python))
            or (found and not wheel.names_in_python)
            or (is_imported and not wheel.python_may_load(item.path.name))
        ):
            instead = f", but only {found[0]}" if found else ""
            yield Fault(
                f"{item.member} has no PyInit_{name}{instead}, so Python cannot import it",
                f"define the module as {name}, as with PYBIND11_MODULE(TORCH_EXTENSION_NAME, m), "
                "and export that function; or load the library without importing it",
            )


def left_out_imports(
    wheel: WheelBinaries, project: Project, members: Contents, off: Collection[str]
) -> Iterator[Fault]:
    """What the package and its Python kernels always import, but lack. `off` has libraries."""
    python = {_module_name(member): member for member in wheel.python}
    present = {".".join(path.parts) for member in members for path in Path(member).parents}
    present |= {_module_name(member) for member in members if member.endswith(_CODE)}
    kernels = sorted(_modules_of_kernels(project, members))
    for name in kernels:
        is_own = name.partition(".")[0] == project.package or _is_in_the_tree(project, name)
        if is_own and name not in present:
            yield Fault(f"the wheel lacks {name}, which has a Python kernel", _SHIP_IT)
    reached = [name for name in dict.fromkeys([project.package, *kernels]) if name in python]
    for module in reached:
        for name in sorted(_imports(wheel, python[module], at_once=True) - {*reached}):
            said = f"{python[module]} imports {name}, which this build leaves out"
            if name in python:
                reached.append(name)
            elif name in off and name not in present:
                yield Fault(said, "build that library, or import it under `try` or `if`")
            elif (
                name.startswith(f"{project.package}.")
                and name not in present
                and _is_in_the_tree(project, name)
            ):
                yield Fault(said, _SHIP_IT)


def _modules_of_kernels(project: Project, members: Contents) -> set[str]:
    if not project.settings.ops:
        return set()
    operators = json.loads(files.content(members[f"{project.package}/_ops.json"]))["operators"]
    return {name.partition(":")[0] for op in operators for name in op["python"].values()}


def _is_in_the_tree(project: Project, module: str) -> bool:
    path = project.in_place(module.replace(".", "/"))
    return os.path.isfile(f"{path}.py") or os.path.isfile(f"{path}/__init__.py")


def _module_name(member: str) -> str:
    *folders, file = member.split("/")
    return ".".join([*folders, file.partition(".")[0]]).removesuffix(".__init__")


def _imports(wheel: WheelBinaries, member: str, *, at_once: bool) -> set[str]:
    """The names that may be modules. `at_once` skips each import that is inside a statement."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(wheel.python[member].removeprefix("\ufeff"))
    except (SyntaxError, ValueError):  # it may be written for a newer Python than the tool's
        return set()
    paths = []
    for node in tree.body if at_once else ast.walk(tree):
        if isinstance(node, ast.Import):
            paths += [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = member.split("/")[: -node.level] if node.level else []
            base += node.module.split(".") if node.module else []
            paths += [[*base, alias.name] for alias in node.names]
    return {".".join(path[: end + 1]) for path in paths for end in range(len(path))}
