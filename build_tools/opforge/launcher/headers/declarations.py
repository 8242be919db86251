"""Finds the names by which code could reach what some preprocessed headers declare.

It parses only as far as namespaces and their statements, and errs on the side of more names.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

_LITERAL = re.compile(r"""R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])+'""", re.S)
_INITIALIZER = re.compile(r"(?<![=!<>])=\s*[\w:<>]*\s*\{[^{};]*\}")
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
_BEFORE_COLONS = re.compile(r"\b(\w+)\s*::")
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
    for head, end in _PIECE.findall(_INITIALIZER.sub("= 0", _LITERAL.sub('""', text))):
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


def identifiers_reaching(
    hidden: list[Statement], kept: list[Statement], kept_names: Collection[str]
) -> set[str]:
    """Each is a few marked words, of which code needs all to reach one of the `hidden` statements.

    `marked_words` has the marks. `kept` and `kept_names` are from the headers that stay.
    """
    return {" ".join(way) for way in _Ways(hidden, kept, kept_names).all()}


class _Ways:
    def __init__(
        self, hidden: list[Statement], kept: list[Statement], kept_names: Collection[str]
    ) -> None:
        self._hidden, self._kept, self._kept_names = hidden, {*kept}, kept_names
        self._opened = _ALWAYS_OPEN | {n for item in kept for n in _OPENED.findall(item.head)}
        self._with_types = {i.namespace for i in kept if i.has_body and _CLASS.match(i.head)}
        self._declared = {(i.namespace, name) for i in kept for name in _TYPE.findall(i.head)}
        primary = (item.head for item in hidden if not _SPECIALIZATION.search(item.head))
        self._hidden_types = {name for head in primary for name in _TYPE.findall(_outline(head))}
        self._new_types = {name for name in self._hidden_types if name not in kept_names}

    def all(self) -> Iterator[list[str]]:
        for item in self._hidden:
            outline = _outline(item.head)
            function = None if _CLASS.match(item.head) else _FUNCTION.search(outline)
            gates = [f"{name}::" for name in item.namespace if name not in self._opened]
            # An argument whose type is of that namespace is enough to find a function there.
            for_calls = [] if item.namespace in self._with_types else gates
            if _OPENED.match(item.head):
                yield from [] if item in self._kept else [gates]
            elif _OPERATOR.search(item.head) or _SPECIALIZATION.search(item.head):
                own = {function[2]} - {"operator"} if function else {*_TYPE.findall(outline)}
                yield from ([*for_calls, *words] for words in self._by_types(item.head, own))
            elif function is None:
                yield from ([*gates, name] for name in self._new_names(item, outline))
            elif function[2] not in self._kept_names or not self._is_for_new_type(item.head):
                yield [*for_calls, f".{function[2]}" if function[1] else function[2]]

    def _is_for_new_type(self, head: str) -> bool:
        """Code that does not name that type has no use for this overload."""
        return not self._new_types.isdisjoint(_NAME.findall(head))

    def _by_types(self, head: str, own_names: set[str]) -> list[list[str]]:
        """No name calls for an operator or a specialization, so the types that it is for do."""
        if self._is_for_new_type(head):
            return []
        names = {*_NAME.findall(head)} - {*_PARAMETER.findall(head)}
        types = {name for name in names if name[0].isupper() or name in self._hidden_types}
        return [[f".{name}"] for name in types - {"Tensor"} or types or own_names] or [[]]

    def _new_names(self, item: Statement, outline: str) -> Iterator[str]:
        """`class Tensor` and `using at::Tensor` say nothing new."""
        for name in _TYPE.findall(outline) or _VARIABLE.findall(outline):
            is_repeated = not item.has_body and (item.namespace, name) in self._declared
            if not (is_repeated or (_USING.fullmatch(item.head) and name in self._kept_names)):
                yield name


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
    head += ")" * (head.count("(") - head.count(")"))  # a brace among its parameters has cut it
    while count:
        head, count = _INNERMOST.subn(lambda match: "@" if match[0][0] == "(" else " ", head)
    return head if "," in head.partition("=")[2] else head.partition("=")[0].rstrip()
