"""Finds the names by which code could reach what some preprocessed headers declare.

It parses only as far as namespaces and their statements, and errs on the side of more names.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

_LITERAL = re.compile(r"""R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])+'""", re.S)
_PIECE = re.compile(r"([^{};]*)([{};])")
_NAMESPACE = re.compile(r'\s*(?:(inline\s+)?namespace\b([\w:\s]*)|extern\s*""\s*)')
_NAME = re.compile(r"\b[A-Za-z_]\w*")
_ATTRIBUTE = re.compile(r"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)|\[\[.*?\]\]")
_TYPE = re.compile(
    r"\b(?:class|struct|union|enum|namespace|using|concept)\s+(?:class\s+)?(?:\w*::)*(\w+)"
)
_INNERMOST = re.compile(r"\([^()]*\)|<[^<>()]*>")
_OPERATOR = re.compile(r"\boperator\b\s*(?:\(\s*\)|[^\w\s(]+)?")
_SPECIALIZATION = re.compile(r"\btemplate\s*<\s*>|\b(?:struct|class)\s+[\w:]+\s*<")
_FUNCTION = re.compile(r"(::\s*)?~?\b(?!decltype|noexcept|requires|static_assert|alignas)(\w+)\s*@")
_VARIABLE = re.compile(r"(\w+)\s*(?:[=\[,]|$)")
_CLASS = re.compile(r"(?:template\s*<.*>\s*)?(?:class|struct|union|enum)\b", re.S)
_OPENED = re.compile(r"^using namespace [\w:]*?(\w+)$")
_USING = re.compile(r"using\s+(?:::)?(?:at|c10)::\w+")
_PARAMETER = re.compile(r"\b(?:typename|class)[\s.]+(\w+)\s*[,=>]")
_BEFORE_COLONS = re.compile(r"(\w+)\s*::")
_NAMING_SCOPES = re.compile(r"\bnamespace\b[^;{]*|#\s*define.*")
_MEMBER = re.compile(r"(?<!\.\.)\.\s*\w+|(?<!\))(?<!\) )->\s*\w+")
_ALWAYS_OPEN = frozenset(("at", "c10", "std", "torch"))


class Statement(NamedTuple):
    namespace: tuple[str, ...]
    head: str
    """Its text up to a body. The enumerators of a plain enum are a statement of their own."""
    has_body: bool = False


def statements(text: str) -> Iterator[Statement]:
    """Those at namespace scope."""
    namespaces: list[tuple[str, ...]] = [()]
    depth, enum = 0, None
    for head, end in _PIECE.findall(_LITERAL.sub('""', text)):
        if depth:
            if enum:
                yield Statement(namespaces[-1], head)
            depth, enum = depth + (end == "{") - (end == "}"), None
            continue
        head = _ATTRIBUTE.sub(" ", head)
        if end == "{" and (opened := _NAMESPACE.fullmatch(head)):
            names = [] if opened[1] else _NAME.findall(opened[2] or "")
            namespaces.append((*namespaces[-1], *names))
        elif end == "}":
            namespaces = namespaces[:-1] or [()]
        else:
            yield Statement(namespaces[-1], head.strip(), end == "{")
            depth = int(end == "{")
            enum = re.search(r"\benum\b(?!\s+(class|struct)\b)", head)


def ways_to(
    hidden: list[Statement], kept: list[Statement], kept_names: Collection[str]
) -> set[str]:
    """Each is a few marked words, of which code needs all to reach one of the `hidden` statements.

    `marked_words` has the marks. `kept` are the statements of the headers that stay.
    """
    visible = (*kept, *(item for item in hidden if {*item.namespace} <= _ALWAYS_OPEN))
    opened = _ALWAYS_OPEN | {name for item in visible for name in _OPENED.findall(item.head)}
    # An argument of such a namespace is enough to find a function there.
    with_types = {item.namespace for item in kept if item.has_body and _CLASS.match(item.head)}
    outlines = [_outline(item.head) for item in hidden]
    primary = (
        o for item, o in zip(hidden, outlines, strict=True) if not _SPECIALIZATION.search(item.head)
    )
    hidden_types = {name for outline in primary for name in _TYPE.findall(outline)}
    new_types = {name for name in hidden_types if name not in kept_names}
    declared = {(item.namespace, name) for item in kept for name in _TYPE.findall(item.head)}
    ways = set()
    for (namespace, head, has_body), outline in zip(hidden, outlines, strict=True):
        gates = [f"{name}::" for name in namespace if name not in opened]
        is_for_new_type = not new_types.isdisjoint(_NAME.findall(head))
        function = None if _CLASS.match(head) else _FUNCTION.search(outline)
        call_gates = [] if namespace in with_types else gates
        if _OPERATOR.search(head) or _SPECIALIZATION.search(head):  # no name calls for these
            names = {*_NAME.findall(head)} - {*_PARAMETER.findall(head)}
            types = {name for name in names if name[0].isupper() or name in hidden_types}
            types |= {function[2]} - {"operator"} if function else set()
            types = types or {*_TYPE.findall(outline)}
            telling = [f".{name}" for name in types - {"Tensor"} or types] or [""]
            ways |= set() if is_for_new_type else {" ".join([*call_gates, w]) for w in telling}
        elif function and (not is_for_new_type or function[2] not in kept_names):
            ways.add(" ".join([*call_gates, f".{function[2]}" if function[1] else function[2]]))
        elif not function and not _OPENED.match(head):
            for name in _TYPE.findall(outline) or _VARIABLE.findall(outline):
                # Such as `class Tensor` and `using at::Tensor`, which say nothing new.
                is_repeated = not has_body and (namespace, name) in declared
                if not (is_repeated or (_USING.fullmatch(head) and name in kept_names)):
                    ways.add(" ".join([*gates, name]))
    return ways


def marked_words(text: str) -> set[str]:
    """`.name` for every name; `name` unless it is a member; `name::` if it may be a namespace."""
    scopes = [*_BEFORE_COLONS.findall(text), *_NAME.findall(" ".join(_NAMING_SCOPES.findall(text)))]
    return {
        *(f".{name}" for name in set(_NAME.findall(text))),
        *_NAME.findall(_MEMBER.sub(" ", text)),
        *(f"{name}::" for name in scopes),
    }


def _outline(head: str) -> str:
    """With an @ for each group in brackets, and without an initializer."""
    head, count = _OPERATOR.sub("operator", head).replace("->", " "), 1
    while count:
        head, count = _INNERMOST.subn(lambda match: "@" if match[0][0] == "(" else " ", head)
    return head if "," in head.partition("=")[2] else head.partition("=")[0].rstrip()
