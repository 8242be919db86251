"""The operator contract: what an installed package declares, against the live dispatcher."""

import json
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opforge.base import files, process
from opforge.base.context import Context, Environ
from opforge.base.errors import BuildError
from opforge.base.log import counted
from opforge.codegen.operators import backends
from opforge.codegen.operators.python import DECLARATIONS_VERSION
from opforge.codegen.operators.rules import MANUAL, NONE
from opforge.codegen.operators.schema import Schema, parse
from opforge.toolchain import accelerators
from opforge.verify.contract import examples

_REBUILD = "rebuild; if that does not help, look for code that loads another copy of the library"


@dataclass(frozen=True)
class Violation:
    problem: str
    fix: str

    def __str__(self) -> str:
        return self.problem + textwrap.indent(f"\nfix: {self.fix}", "  ")


@dataclass(frozen=True)
class _Rule:
    """Whether an operator must have a registration. An exception in ops.yaml reverses that."""

    key: str
    what: str
    native: bool
    composite: bool | None  # None: either will do


_RULES = {
    "fake": _Rule("Meta", "fake kernel", native=True, composite=None),
    "vmap": _Rule("FuncTorchBatched", "vmap rule", native=True, composite=False),
    "batched-decomposition": _Rule(
        "FuncTorchBatchedDecomposition", "batched decomposition", native=False, composite=True
    ),
}


@dataclass(frozen=True)
class _Declared:
    namespace: str
    schema: Schema
    backends: list[str]
    exceptions: dict[str, str]
    python: dict[str, str]
    backward: str | None

    @property
    def name(self) -> str:
        return f"{self.namespace}::{self.schema.full_name}"


def check(python: Path, package: str, context: Context) -> None:
    judge(observe(python, package, context.environ), package, context)


def judge(observed: dict[str, Any], package: str, context: Context) -> None:
    for missing in missing_backwards(observed):
        context.log.warn(str(missing))
    found = violations(observed)
    if found:
        title = f"{package} breaks its operator contract: {counted(len(found), 'violation')}"
        raise BuildError(title, *map(str, found))
    operators = observed["declarations"]["operators"]
    exceptions = sum(len(operator["exceptions"]) for operator in operators)
    context.log.field(
        "contract",
        f"holds for {counted(len(operators), 'operator')} under torch {observed['torch']}, "
        f"with {counted(exceptions, 'known exception')}",
    )


def observe(python: Path, package: str, environ: Environ) -> dict[str, Any]:
    with files.scratch_folder() as folder:
        output = folder / "observed.json"  # not stdout: importing the package may print
        process.capture(
            [python, *observer(package, output)],
            failure=f"cannot load the operators of {package} to check their contract",
            fix=f"make sure that {python} can import {package}, built with an ops.yaml",
            env=process.for_other_python(environ),
        )
        return read_observations(output, package)


def observer(package: str, output: Path) -> list[str]:
    """The script that writes the observations, with its arguments."""
    script = Path(__file__).with_name("observe_dispatcher.py")
    keys = [*map(backends.dispatch_key, [*backends.names(), backends.FALLBACK])]
    keys += [*(rule.key for rule in _RULES.values()), *_autograd_keys()]
    return [str(script), package, str(output), *keys]


def read_observations(output: Path, package: str) -> dict[str, Any]:
    observed: dict[str, Any] = json.loads(output.read_bytes())
    version = observed["declarations"]["version"]
    if version != DECLARATIONS_VERSION:
        raise BuildError(
            f"{package}/_ops.json has format version {version}, "
            f"and this opforge reads version {DECLARATIONS_VERSION}",
            fix="check it with the opforge that built it",
        )
    return observed


def violations(observed: dict[str, Any]) -> list[Violation]:
    namespace = observed["declarations"]["namespace"]
    live = dict(observed["live"])
    found: list[Violation] = []
    for operator, printed in zip(_declared(observed), observed["printed"], strict=True):
        actual = live.pop(operator.schema.full_name, None)
        if not actual or not actual["schema"]:
            found.append(Violation(f"{operator.name} is declared but does not exist", _REBUILD))
            continue
        if actual["schema"] != printed:
            difference = f"\n  declared: {printed}\n  found:    {actual['schema']}"
            found.append(Violation(f"{operator.name} has another schema{difference}", _REBUILD))
        found += _check_backends(operator, actual["keys"], _unloaded_backends(observed))
        found += _check_rules(operator, actual["keys"])
        found += _check_backward(operator, observed)
    for function in dict.fromkeys(observed["missing_functions"]):
        fix = "define it, or correct its name under 'dispatch' in ops.yaml"
        found.append(Violation(f"the Python kernel {function} does not exist", fix))
    for name in sorted(live):
        fix = "declare it in ops.yaml, or register it in another namespace"
        found.append(Violation(f"{namespace}::{name} is registered but not declared", fix))
    return found


def missing_backwards(observed: dict[str, Any]) -> list[Violation]:
    """Lists the operators with no rule, as warnings: their results may not be differentiable."""
    return [
        Violation(
            f"{operator.name} has no autograd rule, so a backward pass through it raises",
            "add one of these to the operator in ops.yaml:\n"
            '  backward: {ARGUMENT: "A FORMULA OF grad"}\n'
            f"  backward: {NONE}  # its results are not differentiable\n"
            "  exceptions: {backward: THE REASON}  # it should raise, as a backward kernel should",
        )
        for operator in _declared(observed)
        if backends.COMPOSITE not in operator.backends
        and any(r.type.base == "Tensor" and not r.type.is_written for r in operator.schema.results)
        and not (operator.backward or "backward" in operator.exceptions)
        and not _has_own_autograd(operator, observed)
        and not _is_wrapped(operator, observed)
    ]


def _declared(observed: dict[str, Any]) -> list[_Declared]:
    return [
        _Declared(
            namespace=observed["declarations"]["namespace"],
            schema=parse(entry["schema"]),
            backends=entry["backends"],
            exceptions=entry["exceptions"],
            python=entry.get("python", {}),
            backward=entry.get("backward"),
        )
        for entry in observed["declarations"]["operators"]
    ]


def _autograd_keys() -> list[str]:
    return [f"Autograd{device}" for device in ("", backends.CPU, *backends.for_gpus())]


def _has_own_autograd(operator: _Declared, observed: dict[str, Any]) -> bool:
    keys = observed["live"].get(operator.schema.full_name, {}).get("keys", [])
    counted_keys = ["Autograd"] if operator.name in observed["guarded"] else _autograd_keys()
    return any(key in keys for key in counted_keys)


def _is_wrapped(operator: _Declared, observed: dict[str, Any]) -> bool:
    """Whether a torch.autograd.Function of the package seems to call it."""
    return not {operator.schema.name, operator.schema.identifier}.isdisjoint(observed["wrapped"])


def _unloaded_backends(observed: dict[str, Any]) -> set[str]:
    """The backends whose compiled kernels the package or its torch was built without."""
    if not observed["has_library"]:
        return set(backends.names())
    return {*backends.for_gpus()} - {
        accelerator.dispatch_key
        for accelerator in accelerators.ALL
        if observed["flags"].get(accelerator.flag)
        and accelerator.torch_version_name in observed["torch_built_with"]
    }


def _check_backends(
    operator: _Declared, keys: list[str], unloaded: set[str]
) -> Iterator[Violation]:
    for backend in [*backends.names(), backends.FALLBACK]:
        declared, key = backend in operator.backends, backends.dispatch_key(backend)
        if backend == backends.FALLBACK and backends.COMPOSITE in operator.backends:
            key = backends.dispatch_key(backends.COMPOSITE)
        if declared and key not in keys and (backend in operator.python or backend not in unloaded):
            yield Violation(
                f"{operator.name} lacks its declared {backend} kernel",
                f"make sure that a library of the project holds the {backend} kernels, and rebuild",
            )
        if key in keys and not declared and backend != backends.FALLBACK:
            yield Violation(
                f"{operator.name} has a {backend} kernel that is not declared",
                "name it under 'dispatch' in ops.yaml, and remove its own registration",
            )


def _check_rules(operator: _Declared, keys: list[str]) -> Iterator[Violation]:
    kind = "composite" if "composite" in operator.backends else "native"
    for name, rule in _RULES.items():
        required = rule.composite if kind == "composite" else rule.native
        present = rule.key in keys
        if required is None or (present == required) != (name in operator.exceptions):
            continue
        state = f"{operator.name} is {kind} and has {'a' if present else 'no'} {rule.what}"
        if name in operator.exceptions:
            yield Violation(
                f"{state}, so its exception is out of date",
                f"remove '{name}' from its exceptions in ops.yaml",
            )
        else:
            remedy = _remedy(name, operator) if required else "remove that registration"
            listing = f"  exceptions:\n    {name}: THE REASON"
            yield Violation(state, f"{remedy}\nor add to the operator in ops.yaml:\n{listing}")


def _check_backward(operator: _Declared, observed: dict[str, Any]) -> Iterator[Violation]:
    has_rule = _has_own_autograd(operator, observed)
    if operator.backward == MANUAL and not (has_rule or _is_wrapped(operator, observed)):
        yield Violation(
            f"{operator.name} has 'backward: {MANUAL}', but no autograd kernel is registered",
            "register one when the package is imported, or remove that line from ops.yaml",
        )
    if has_rule and "backward" in operator.exceptions:
        yield Violation(
            f"{operator.name} has an autograd rule, so its exception is out of date",
            "remove 'backward' from its exceptions in ops.yaml",
        )


def _remedy(rule: str, operator: _Declared) -> str:
    if rule == "batched-decomposition":
        return "rebuild, since opforge registers it"
    example = examples.fake_kernel if rule == "fake" else examples.vmap_rule
    code = textwrap.indent(example(operator.namespace, operator.schema), "  ")
    by_hand = f"add to the package's __init__.py, after `import torch` and `load()`:\n{code}"
    if rule == "fake" and (line := examples.fake_key(operator.schema)):
        return f"add `{line}` to the operator in ops.yaml,\nor {by_hand}"
    return by_hand
