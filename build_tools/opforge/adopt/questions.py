"""Finds in the text of a setup.py what it asks of its machine, beyond the pretended worlds."""

import ast
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

_OF_THE_MACHINE = re.compile(
    r"platform\.(?:machine|processor|architecture|node|uname|python_version\w*)|sys\.version\w*"
    r"|os\.(?:uname|getlogin|getcwd)|getpass\.\w+|socket\.gethostname|shutil\.which|find_library"
    r"|(?:datetime|date|time)\.(?:now|today|utcnow|time|strftime|ctime)|find_executable"
    r"""|["']/(?:proc|sys|usr|opt|etc)/(?!local/cuda|rocm)[^"']*["']"""
    r"|(?:subprocess\.\w+|os\.popen|check_output|getoutput)\((?!.*(?:nvcc|nvidia-smi|pip|submodule))"
)


class Dependence(NamedTuple):
    question: str
    line: int
    certain: list[str]
    """Pieces of text that are in use only for some answers."""
    prefixes: list[str]
    """Pieces of text to which an answer is joined."""


def dependences(text: str) -> Iterator[Dependence]:
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = [*ast.walk(ast.parse(text))]
    except SyntaxError:  # it is written for a newer Python than this one
        return
    carriers: dict[str, str] = {}
    for node in nodes * 2:  # a function may be defined below its use
        for name, value in _bindings(node):
            if not _is_collection(value) and (asked := _question_in(value, carriers)):
                carriers[name] = asked
    for node in nodes:
        if isinstance(node, (ast.If, ast.IfExp)) and (asked := _question_in(node.test, carriers)):
            branches = (child for child in ast.iter_child_nodes(node) if child is not node.test)
            yield Dependence(asked, node.lineno, [t for b in branches for t in _texts(b)], [])
        elif (prefix := _prefix(node)) and (asked := _question_in(node, carriers)):
            yield Dependence(asked, getattr(node, "lineno", 0), [], [prefix])


def _bindings(node: ast.AST) -> list[tuple[str, ast.expr]]:
    """An answer is followed through plain assignments, and through the results of functions."""
    if isinstance(node, ast.Assign):
        return [(name, node.value) for target in node.targets for name in _names(target)]
    if isinstance(node, ast.FunctionDef):
        returns = (item for item in ast.walk(node) if isinstance(item, ast.Return))
        return [(node.name, item.value) for item in returns if item.value]
    return []


def _names(node: ast.AST) -> list[str]:
    return [item.id for item in ast.walk(node) if isinstance(item, ast.Name)]


def _question_in(node: ast.AST, carriers: dict[str, str]) -> str | None:
    if asked := _OF_THE_MACHINE.search(ast.unparse(node)):
        return asked[0].rstrip("(")
    return next((carriers[name] for name in _names(node) if name in carriers), None)


def arguments(text: str) -> list[str]:
    """The options of its own that it looks for in `sys.argv`."""
    lines = (line for line in text.splitlines() if re.search(r"\bargv\b|add_argument\(", line))
    return sorted({name for line in lines for name in re.findall(r"""["'](--\w[\w-]*)""", line)})


def _is_collection(node: ast.AST) -> bool:
    """Of options, such as a list in which only one depends on an answer."""
    parts = [node.left, node.right] if isinstance(node, ast.BinOp) else [node]
    parts = node.elts if isinstance(node, ast.Tuple) else parts
    has_list = any(isinstance(part, (ast.List, ast.Dict, ast.ListComp)) for part in parts)
    return has_list or (isinstance(node, ast.Call) and ast.unparse(node.func).endswith("Extension"))


def _texts(node: ast.AST) -> Iterator[str]:
    constants = (item.value for item in ast.walk(node) if isinstance(item, ast.Constant))
    return (value for value in constants if isinstance(value, str) and value)


def _prefix(node: ast.AST) -> str | None:
    """`-DNAME=` for f"-DNAME={x}", "-DNAME=" + x, "-DNAME=%s" % x and ("NAME", x)."""
    if not isinstance(node, (ast.JoinedStr, ast.BinOp, ast.Tuple, ast.Call)):
        return None
    first = next(iter(ast.iter_child_nodes(node)), None)
    if isinstance(node, ast.Call):
        first = first.value if isinstance(first, ast.Attribute) and first.attr == "format" else None
    if not (isinstance(first, ast.Constant) and isinstance(first.value, str)):
        return None
    if isinstance(node, ast.Tuple):
        return f"-D{first.value}=" if len(node.elts) == 2 and first.value.isupper() else None
    start = re.match(r"-D\w+=", first.value)
    return start[0] if start else None
