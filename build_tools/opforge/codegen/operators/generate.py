"""The build step: `OPS_YAML --package NAME --abi stable|aten --out DIR`."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from opforge.base import files
from opforge.codegen.operators import cpp, python
from opforge.codegen.operators.cpp_types import Abi
from opforge.codegen.operators.spec import BACKENDS, Spec, load


def render(spec: Spec, package: str, abi: Abi) -> dict[str, str]:
    """Content by relative path. The paths never depend on the spec, so ninja knows them early."""
    return {
        f"public/{package}/ops.h": cpp.ops_header(spec, abi),
        f"private/{package}/kernels.h": cpp.kernels_header(spec, abi),
        "library.cpp": cpp.library(spec, abi),
        **{
            f"register_{backend.lower()}.cpp": cpp.registrations(spec, abi, package, backend)
            for backend in BACKENDS
        },
        "python/_ops.py": python.module(spec),
        "python/_ops.pyi": python.stub(spec),
        "python/_ops.json": python.declarations(spec),
    }


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog=__name__)
    parser.add_argument("ops_yaml", type=Path)
    parser.add_argument("--package", required=True)
    parser.add_argument("--abi", required=True, choices=get_args(Abi))
    parser.add_argument("--out", required=True, type=Path)
    options = parser.parse_args(argv)
    spec = load(options.ops_yaml, options.abi)
    for name, content in render(spec, options.package, options.abi).items():
        files.write_if_changed(options.out / name, content)
