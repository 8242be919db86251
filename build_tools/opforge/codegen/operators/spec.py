"""The validated content of an ops.yaml."""

import re
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

from opforge.base.errors import ConfigError, located, suggest
from opforge.base.tables import read_table
from opforge.codegen.operators import backends, rules, schema
from opforge.codegen.operators.cpp_types import RESERVED_WORDS, TYPES
from opforge.codegen.operators.schema import Schema
from opforge.codegen.operators.yaml_file import read_yaml
from opforge.plan.abi import Abi

VERSION = 1
RULES = ("fake", "vmap", "batched-decomposition", "backward")

_TAKEN_NAMESPACES = ("at", "aten", "c10", "prim", "prims", "std", "torch")


@dataclass(frozen=True)
class Operator:
    schema: Schema
    doc: str
    kernels: dict[str, str]  # backend -> C++ function
    exceptions: dict[str, str]  # rule of the contract -> why this operator departs from it
    python_kernels: dict[str, str]  # backend -> MODULE:FUNCTION
    fake_models: tuple[int, ...] | None  # for each result, the argument that it is like
    backward: rules.Derivative | str | None  # the string is `rules.NONE` or `rules.MANUAL`

    @property
    def backends(self) -> list[str]:
        return sorted([*self.kernels, *self.python_kernels])

    def dispatch_keys(self, backend: str) -> list[str]:
        # Without the second key, vmap loops over the batch instead of looking inside a composite.
        batched = backend == backends.COMPOSITE and "batched-decomposition" not in self.exceptions
        return [backends.dispatch_key(backend), *["FuncTorchBatchedDecomposition"] * batched]


@dataclass(frozen=True)
class AllowedBreak:
    operator: str
    """Its name, with the overload."""
    until: date
    """The last day, in UTC and without quotes."""
    reason: str
    """Why the break is acceptable."""


@dataclass(frozen=True)
class Spec:
    namespace: str
    operators: tuple[Operator, ...]
    allowed_breaks: tuple[AllowedBreak, ...]


@dataclass(frozen=True)
class FakeTable:
    like: str | tuple[str, ...]
    """The argument that the results are like, or one for each result."""


@dataclass(frozen=True)
class OperatorTable:
    schema: str
    """A torch schema without the namespace."""
    dispatch: dict[str, str]
    """A C++ function or `MODULE:FUNCTION` for each backend and `fallback`, or for `composite`."""
    doc: str = ""
    """A description for the generated headers and type stubs."""
    exceptions: dict[str, str] = field(default_factory=dict)
    """Rules of the contract that it does not follow, each with the reason."""
    fake: FakeTable | None = None
    """What the results look like, for `torch.compile`."""
    backward: str | dict | None = None  # type: ignore[type-arg]  # `rules` explains its mistakes
    """A formula for each tensor argument's gradient, or `none`, or `manual`."""


@dataclass(frozen=True)
class FileTable:
    version: int
    """The format's version, 1."""
    namespace: str
    """The operators' namespace in `torch.ops`, and the kernels' in C++."""
    operators: list  # type: ignore[type-arg]  # read one by one, so that errors name them
    """The operators."""
    allowed_breaks: tuple[AllowedBreak, ...] = ()
    """Incompatible changes that the snapshot's check accepts."""


def load(path: Path, abi: Abi | None = None) -> Spec:
    """Reads and checks an ops.yaml. With an `abi`, types that it cannot carry are refused."""
    document = read_yaml(path)
    _check_version(path, document)
    table = read_table(FileTable, document, path, "the file")
    if not _is_cpp_name(table.namespace) or table.namespace in _TAKEN_NAMESPACES:
        raise ConfigError(
            f"{path}: {table.namespace!r:.60} cannot be the namespace",
            fix="use a C++ identifier of your own, such as the package's name",
        )
    operators: dict[str, Operator] = {}
    for index, entry in enumerate(table.operators):
        where = _label(entry, index)
        written = read_table(OperatorTable, entry, path, where)
        with located(f"{path}: {where}"):
            operator = _operator(written, abi)
            _check_unique(operator.schema, operators)
        operators[operator.schema.identifier] = operator
    for operator in operators.values():
        if isinstance(operator.backward, rules.Derivative):
            with located(f"{path}: operator {operator.schema.full_name}"):
                rules.check_names(operator.backward, operator.schema, operators)
    return Spec(table.namespace, tuple(operators.values()), table.allowed_breaks)


def _check_version(path: Path, document: Any) -> None:
    # First, because a newer format would otherwise be reported as unknown keys.
    if not isinstance(document, dict):
        raise ConfigError(
            f"{path} declares nothing",
            fix=f"give it the keys 'version: {VERSION}', 'namespace' and 'operators'",
        )
    version = document.get("version")
    if type(version) is int and version != VERSION:
        raise ConfigError(
            f"{path} has format version {version}, and this opforge reads version {VERSION}",
            fix="upgrade opforge" if version > VERSION else f"write 'version: {VERSION}'",
        )


def _label(entry: object, index: int) -> str:
    text = entry.get("schema") if isinstance(entry, dict) else None
    name = re.match(r"\s*([\w.:]{1,80})", text) if isinstance(text, str) else None
    return f"operator {name[1]}" if name else f"operators[{index}]"


def _operator(table: OperatorTable, abi: Abi | None) -> Operator:
    parsed = schema.parse(table.schema)
    in_python = {backend: name for backend, name in table.dispatch.items() if _is_python(name)}
    in_cpp = {backend: name for backend, name in table.dispatch.items() if backend not in in_python}
    for item in (*parsed.arguments, *parsed.results):
        if abi and not TYPES[abi].can_carry(item.type):
            raise ConfigError(
                f"the stable ABI cannot carry '{item}'",
                fix='pass a float, an int or a Tensor, or set abi = "aten" in [tool.opforge]',
            )
    _check_dispatch(table.dispatch, parsed)
    _check_rules(table)
    printable = "".join(letter if letter.isprintable() else " " for letter in table.doc)
    return Operator(
        schema=parsed,
        doc=" ".join(printable.split()),
        kernels=in_cpp,
        exceptions=table.exceptions,
        python_kernels=in_python,
        fake_models=rules.fake_models(table.fake.like, parsed) if table.fake else None,
        backward=None if table.backward is None else rules.backward(table.backward, parsed),
    )


def _check_dispatch(kernels: dict[str, str], parsed: Schema) -> None:
    known, gpu = [*backends.names(), backends.FALLBACK], backends.for_gpus()[0]
    for backend, function in kernels.items():
        if backend not in known:
            spellings = {name.lower(): name for name in known} | {"gpu": gpu}
            fix = suggest(spellings.get(str(backend).lower(), str(backend)), known)
            raise ConfigError(f"unknown backend '{backend}'", fix=fix)
        if _is_python(function):
            continue
        in_python = f"MODULE:FUNCTION, such as my_package.kernels:{parsed.identifier}"
        if backend == backends.FALLBACK:
            raise ConfigError(
                f"the fallback {function!r:.60} is not a Python function", fix=f"write {in_python}"
            )
        scopes = function.split("::")
        if not all(map(_is_cpp_name, scopes)):
            raise ConfigError(
                f"{function!r:.60} is not the name of a C++ function",
                fix=f"write one such as {backend.lower()}::{parsed.identifier}; "
                f"for a Python function, write {in_python}",
            )
        if scopes[0] in ("ops", "ops_detail"):
            raise ConfigError(
                f"the kernel {function} is in '{scopes[0]}', which holds generated code",
                fix="move it to another namespace",
            )
    # A composite in C++ may have one in Python for a build without libraries.
    others = kernels.keys() - {"composite"}
    if not _is_python(kernels.get("composite", "")):
        others.discard(backends.FALLBACK)
    if not kernels or ("composite" in kernels and others):
        raise ConfigError(
            "dispatch takes either backends or one composite kernel",
            fix=f"write {{CPU: f}}, {{CPU: f, {gpu}: g}} or {{composite: f}}",
        )
    if "composite" not in kernels and all(a.type.base != "Tensor" for a in parsed.arguments):
        raise ConfigError(
            "torch picks a backend from the tensor arguments, and there is none",
            fix="dispatch it as {composite: f}",
        )


def _check_rules(table: OperatorTable) -> None:
    exceptions, composite = table.exceptions, backends.COMPOSITE in table.dispatch
    for rule, reason in exceptions.items():
        if rule not in RULES:
            raise ConfigError(f"unknown exception '{rule}'", fix=suggest(str(rule), RULES))
        if not reason.strip():
            raise ConfigError(f"the exception '{rule}' has no reason", fix="say why it is needed")
    for rule, value in {"fake": table.fake, "backward": table.backward}.items():
        if composite and (value is not None or rule in exceptions):
            raise ConfigError(
                f"a composite needs no '{rule}': it has that of the operators that it calls",
                fix=f"remove the {'key' if value is not None else 'exception'} '{rule}'",
            )
        if value is not None and rule in exceptions:
            raise ConfigError(f"'{rule}' is both declared and an exception", fix="remove one")


def _check_unique(parsed: Schema, earlier: dict[str, Operator]) -> None:
    other = earlier.get(parsed.identifier)
    if other and other.schema.full_name == parsed.full_name:
        raise ConfigError(
            "it is declared twice", fix=f"remove one, or name an overload: {parsed.name}.other(...)"
        )
    if other:
        raise ConfigError(
            f"it and {other.schema.full_name} are both '{parsed.identifier}' in generated code",
            fix="rename one",
        )


def _is_python(function: str) -> bool:
    module, _, name = function.partition(":")
    return all(part.isidentifier() for part in (*module.split("."), *name.split(".")))


def _is_cpp_name(name: str) -> bool:
    return name.isascii() and name.isidentifier() and name not in RESERVED_WORDS
