"""Reads YAML, refusing what PyYAML would accept silently or take very long over."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from opforge.base import documents, limits
from opforge.base.errors import ConfigError

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")


class _Extent(NamedTuple):
    """The size of a node, with its aliases expanded."""

    values: int = 1
    depth: int = 0


@dataclass
class _OpenCollection:
    anchor: str | None
    is_mapping: bool
    values_before: int
    children: int = 0
    deepest_child: int = 0
    keys: set[str] = field(default_factory=set)


def read_yaml(path: Path) -> Any:
    text = documents.read_text(path)
    try:
        _check_structure(path, text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as problem:
        raise _syntax_error(path, text, problem) from None
    # PyYAML lets the last four out for an impossible date or a value that belies its !!tag.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError) as problem:
        raise ConfigError(
            f"{path} is not valid YAML", str(problem), fix="correct or quote that value"
        ) from None


def _syntax_error(path: Path, text: str, problem: yaml.MarkedYAMLError) -> ConfigError:
    lines = text.split("\n")
    index = min(problem.problem_mark.line if problem.problem_mark else 0, len(lines) - 1)
    fix = "indent with spaces, and put quotes around text that holds ': ' or ' #'"
    if "\N{NO-BREAK SPACE}" in text:
        fix = "replace the file's no-break spaces (U+00A0) with plain ones"
    return ConfigError(
        f"{path}, line {index + 1}: not valid YAML",
        f"{lines[index]!r:.100}",  # repr shows tabs
        " ".join(filter(None, [problem.context, problem.problem])),
        fix=fix,
    )


def _check_structure(path: Path, text: str) -> None:
    """Walk the events, which costs no recursion and expands no alias."""
    # The parser compares each directive with all the others before it gives the first event.
    if len(re.findall(r"(?<![^\n\x85\u2028\u2029])%TAG", text)) > limits.MAX_TAG_DIRECTIVES:
        raise ConfigError(
            f"{path} holds more than the limit of {limits.MAX_TAG_DIRECTIVES} %TAG directives",
            fix="remove them",
        )
    stack = [_OpenCollection(None, is_mapping=False, values_before=0)]
    anchors: dict[str | None, _Extent] = {}
    values = 0
    for event in yaml.parse(text, _Loader):
        added = _Extent()
        if isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            added = _Extent(0, closed.deepest_child + 1)
            anchors[closed.anchor] = _Extent(values - closed.values_before, added.depth)
        elif isinstance(event, yaml.NodeEvent):
            _check_node(path, event, stack[-1])
            stack[-1].children += 1
        if isinstance(event, yaml.CollectionStartEvent):
            is_mapping = isinstance(event, yaml.MappingStartEvent)
            stack.append(_OpenCollection(event.anchor, is_mapping, values))
            anchors[event.anchor] = _Extent(limits.MAX_VALUES)  # an alias inside it would never end
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = _Extent(1 + len(event.value) // 100)
        elif isinstance(event, yaml.AliasEvent):
            added = anchors.get(event.anchor, added)
        values += added.values if isinstance(event, yaml.NodeEvent) else 0
        stack[-1].deepest_child = max(stack[-1].deepest_child, added.depth)
        if len(stack) - 1 + added.depth > limits.MAX_DEPTH:
            raise limits.too_deep(path)
        if values > limits.MAX_VALUES:
            raise ConfigError(
                f"{path} holds more than the limit of {limits.MAX_VALUES} values, "
                "with aliases expanded",
                fix="look for an alias that repeats itself or other aliases",
            )


def _check_node(path: Path, event: yaml.NodeEvent, parent: _OpenCollection) -> None:
    where = f"{path}, line {event.start_mark.line + 1 if event.start_mark else '?'}"
    limits.check_name(where, getattr(event, "tag", None) or "")
    if not isinstance(event, yaml.ScalarEvent):
        return
    if len(event.value) > limits.MAX_DIGITS and _is_number(event):
        raise limits.long_number(where)  # converting it may overflow, or take quadratic time
    if parent.is_mapping and parent.children % 2 == 0:
        if event.value in parent.keys:
            raise ConfigError(
                f"{where}: the key {event.value!r:.60} appears twice",
                fix="merge the two, or start a new operator with '- '",
            )
        parent.keys.add(event.value)


def _is_number(event: yaml.ScalarEvent) -> bool:
    resolver: Any = yaml.resolver.Resolver()
    implied = resolver.resolve(yaml.ScalarNode, event.value, event.implicit)
    return (implied if event.tag in (None, "!") else event.tag) in _NUMBER_TAGS
