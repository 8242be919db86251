"""Finds in the text of a setup.py what it asks of its machine, beyond the pretended worlds."""

import ast
import re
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


def dependences(text: str) -> list[Dependence]:
    """It follows an answer through plain assignments, and the functions that ask."""
    tree = ast.parse(text)
    carriers: dict[str, str] = {}

    def question_in(node: ast.AST) -> str | None:
        if asked := _OF_THE_MACHINE.search(ast.unparse(node)):
            return asked[0].rstrip("(")
        names = (item.id for item in ast.walk(node) if isinstance(item, ast.Name))
        return next((carriers[name] for name in names if name in carriers), None)

    for _ in range(2):  # a function may be defined below its use
        for node in ast.walk(tree):
            if isinstance(node, ast.Assign) and not _is_collection(node.value):
                names = [
                    item.id
                    for t in node.targets
                    for item in ast.walk(t)
                    if isinstance(item, ast.Name)
                ]
                carriers |= (
                    dict.fromkeys(names, asked) if (asked := question_in(node.value)) else {}
                )
            elif isinstance(node, ast.FunctionDef):
                results = (r.value for r in ast.walk(node) if isinstance(r, ast.Return) and r.value)
                plain = (question_in(value) for value in results if not _is_collection(value))
                if asked := next(filter(None, plain), None):
                    carriers[node.name] = asked
    found = []
    for node in ast.walk(tree):
        if isinstance(node, (ast.If, ast.IfExp)) and (asked := question_in(node.test)):
            branches = (
                [node.body, node.orelse]
                if isinstance(node, ast.IfExp)
                else [*node.body, *node.orelse]
            )
            found.append(
                Dependence(asked, node.lineno, [t for b in branches for t in _texts(b)], [])
            )
        elif (prefix := _prefix(node)) and (asked := question_in(node)):
            found.append(Dependence(asked, getattr(node, "lineno", 0), [], [prefix]))
    return found


def arguments(text: str) -> list[str]:
    """The options of its own that it looks for in `sys.argv`."""
    lines = (line for line in text.splitlines() if re.search(r"\bargv\b|add_argument\(", line))
    return sorted({name for line in lines for name in re.findall(r"""["'](--\w[\w-]*)""", line)})


def _is_collection(node: ast.AST) -> bool:
    """Of options, such as a list in which only one depends on an answer."""
    inner = (*ast.iter_child_nodes(node), node) if isinstance(node, ast.BinOp) else (node,)
    is_extension = isinstance(node, ast.Call) and ast.unparse(node.func).endswith("Extension")
    return is_extension or any(
        isinstance(item, (ast.List, ast.Dict, ast.ListComp)) for item in inner
    )


def _texts(node: ast.AST) -> Iterator[str]:
    constants = (item.value for item in ast.walk(node) if isinstance(item, ast.Constant))
    return (value for value in constants if isinstance(value, str) and value)


def _prefix(node: ast.AST) -> str | None:
    """`-DNAME=` for f"-DNAME={x}", "-DNAME=" + x, "-DNAME=%s" % x and ("NAME", x)."""
    if not isinstance(node, (ast.JoinedStr, ast.BinOp, ast.Tuple, ast.Call)):
        return None
    first = next(iter(ast.iter_child_nodes(node)), None)
    if isinstance(node, ast.Call):
        first = (
            node.func.value
            if isinstance(node.func, ast.Attribute) and node.func.attr == "format"
            else None
        )
    if not (isinstance(first, ast.Constant) and isinstance(first.value, str)):
        return None
    if isinstance(node, ast.Tuple):
        return f"-D{first.value}=" if len(node.elts) == 2 and first.value.isupper() else None
    start = re.match(r"-D\w+=", first.value)
    return start[0] if start else None
