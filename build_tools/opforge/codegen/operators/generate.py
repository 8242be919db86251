"""The build step: `OPS_YAML PACKAGE stable|aten OUT [OTHER_TOP_LEVEL_NAME...]`."""

from collections.abc import Sequence
from pathlib import Path

from opforge import runtime
from opforge.base import files
from opforge.codegen.operators import backends, cpp, python
from opforge.codegen.operators.spec import Spec, load
from opforge.plan.abi import BY_NAME, Abi


def render(spec: Spec, package: str, abi: Abi, others: Sequence[str] = ()) -> dict[str, str]:
    """Content by relative path. The paths never depend on the spec, so ninja knows them early."""
    return {
        f"public/{package}/ops.h": cpp.ops_header(spec, abi, is_shipped=False),
        f"shipped/{package}/ops.h": cpp.ops_header(spec, abi, is_shipped=True),
        f"private/{package}/kernels.h": cpp.kernels_header(spec, abi),
        "library.cpp": cpp.library(spec, abi),
        **{
            backends.source_file(backend): cpp.registrations(spec, abi, package, backend)
            for backend in backends.names()
        },
        "python/_ops.py": python.module(spec, [package, *others]),
        "python/_ops.pyi": python.stub(spec),
        "python/_ops.json": python.declarations(spec),
        **{f"python/_opforge_{n}.py": runtime.as_shipped(n) for n in runtime.FOR_OPERATORS},
    }


def main(argv: Sequence[str]) -> None:
    ops_yaml, package, abi_name, out, *others = argv
    abi = BY_NAME[abi_name]
    for name, content in render(load(Path(ops_yaml), abi), package, abi, others).items():
        files.write_if_changed(Path(out, name), content)
