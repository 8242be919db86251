"""Reads YAML, refusing what PyYAML would accept silently or take very long over."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from opforge.base import documents
from opforge.base.errors import ConfigError

MAX_VALUES = 100_000

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass
class _OpenCollection:
    anchor: str | None
    is_mapping: bool
    values_before: int
    children: int = 0
    keys: set[str] = field(default_factory=set)


def read_yaml(path: Path) -> Any:
    text = documents.read_text(path)
    try:
        _check_structure(path, text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as problem:
        raise _syntax_error(path, text, problem) from None
    # PyYAML lets the last three out for an impossible date or a value that belies its !!tag.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as problem:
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
    stack = [_OpenCollection(None, is_mapping=False, values_before=0)]
    anchor_sizes: dict[str | None, int] = {}
    values = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            anchor_sizes[closed.anchor] = values - closed.values_before
        if not isinstance(event, yaml.NodeEvent):
            continue
        parent = stack[-1]
        if parent.is_mapping and parent.children % 2 == 0 and isinstance(event, yaml.ScalarEvent):
            if event.value in parent.keys:
                line = event.start_mark.line + 1 if event.start_mark else "?"
                raise ConfigError(
                    f"{path}, line {line}: the key {event.value!r:.60} appears twice",
                    fix="merge the two, or start a new operator with '- '",
                )
            parent.keys.add(event.value)
        parent.children += 1
        if isinstance(event, yaml.CollectionStartEvent):
            is_mapping = isinstance(event, yaml.MappingStartEvent)
            stack.append(_OpenCollection(event.anchor, is_mapping, values))
            anchor_sizes[event.anchor] = MAX_VALUES  # an alias inside it would never end
        elif isinstance(event, yaml.ScalarEvent):
            anchor_sizes[event.anchor] = 1 + len(event.value) // 100
        values += anchor_sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(stack) - 1 > documents.MAX_DEPTH:
            raise documents.too_deep(path)
        if values > MAX_VALUES:
            raise ConfigError(
                f"{path} holds more than the limit of {MAX_VALUES} values, with aliases expanded",
                fix="look for an alias that repeats itself or other aliases",
            )
