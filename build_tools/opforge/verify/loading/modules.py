"""Whether Python can import the compiled modules that a wheel's Python code asks for."""

import ast
import warnings
from collections.abc import Collection, Iterator

from opforge import binary
from opforge.verify.loading.binaries import WheelBinaries
from opforge.verify.loading.faults import Fault

_INIT_FUNCTIONS = ("PyInit_", "PyInitU_", "PyModExport_")


def without_init_function(wheel: WheelBinaries, promised: Collection[str]) -> Iterator[Fault]:
    """`promised` are the members that have to be modules. Any other may be a plain library."""
    for item in (item for item in wheel.all if item.member in wheel.declared):
        module = _module_name(item.member)
        name, exports = module.rpartition(".")[2], binary.read_symbols(item).exports
        found = sorted(symbol for symbol in exports if symbol.startswith(_INIT_FUNCTIONS))
        if not name.isascii() or any(symbol.partition("_")[2] == name for symbol in found):
            continue
        users = (member for member, text in wheel.python.items() if name in text)
        is_imported = any(module in _imports(wheel, member, at_once=False) for member in users)
        if (
            item.member in promised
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
    wheel: WheelBinaries, package: str, left_out: Collection[str]
) -> Iterator[Fault]:
    """Finds those of these modules that an import of the package always asks for."""
    members = {_module_name(member): member for member in wheel.python}
    reached = [package] if left_out and package in members else []
    for module in reached:
        for name in sorted(_imports(wheel, members[module], at_once=True)):
            if name in members and name not in reached:
                reached.append(name)
            elif name in left_out and name not in members:
                yield Fault(
                    f"{members[module]} imports {name}, which this build leaves out",
                    "turn that library on, or import it under `try` or `if`",
                )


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
