"""The generators that run as ninja edges: what each reads and writes.

Outputs are relative to the build folder, where the edges run.
"""

import importlib.util
from pathlib import Path
from typing import NamedTuple

from opforge import runtime
from opforge.base.errors import ConfigError
from opforge.codegen.operators import backends
from opforge.plan.model import Library
from opforge.project.model import Project

OPS_INCLUDE_DIRS = ("ops/public", "ops/private")

_SCHEMAS = "ops/library.cpp"
_HERE = Path(__file__).parent


class Edge(NamedTuple):
    name: str
    module: str
    arguments: list[str]
    inputs: list[Path]
    shipped: dict[str, str]
    """Path in a wheel, to output."""
    private: tuple[str, ...] = ()

    @property
    def outputs(self) -> list[str]:
        return [*self.shipped.values(), *self.private]


def of(project: Project) -> list[Edge]:
    return [edge for edge in (_operators(project), _protos(project)) if edge]


def generated_sources(library: Library) -> list[str]:
    """The outputs that are compiled into this library."""
    sources = []
    if library.defines_operators:
        sources += [_SCHEMAS, _registrations(backends.CPU), _registrations(backends.COMPOSITE)]
    if library.registers_gpu_kernels and library.recipe.accelerator:
        sources.append(_registrations(library.recipe.accelerator.dispatch_key))
    return sources


def operator_headers(project: Project) -> list[str]:
    """Those that the project's own files include."""
    names = (f"ops/public/{project.package}/ops.h", f"ops/private/{project.package}/kernels.h")
    return [*names] if project.settings.ops else []


def _registrations(backend: str) -> str:
    return f"ops/{backends.source_file(backend)}"


def _operators(project: Project) -> Edge | None:
    if not project.settings.ops:
        return None
    spec, package = project.root / project.settings.ops, project.package
    names = [f"_ops.{kind}" for kind in ("py", "pyi", "json")]
    names += [f"_opforge_{name}.py" for name in runtime.FOR_OPERATORS]
    shipped = {f"{package}/{name}": f"ops/python/{name}" for name in names}
    shipped[f"{package}/include/{package}/ops.h"] = f"ops/shipped/{package}/ops.h"
    others = {*project.packages, *(module.stem for module in project.modules)}
    others |= {name.partition(".")[0] for name in project.settings.libraries}
    return Edge(
        name="operators",
        module="opforge.codegen.operators.generate",
        arguments=[str(spec), package, project.settings.abi, "ops", *sorted(others - {package})],
        inputs=[
            spec,
            *sorted(path for path in (_HERE / "operators").iterdir() if path.is_file()),
            *(runtime.FOLDER / f"{name}.py" for name in ("__init__", *runtime.FOR_OPERATORS)),
        ],
        shipped=shipped,
        private=(_SCHEMAS, *map(_registrations, backends.names()), *operator_headers(project)),
    )


def _protos(project: Project) -> Edge | None:
    settings = project.settings.protos
    if settings is None:
        return None
    root, names = project.root / settings.root, project.proto_files()
    if not names:
        raise ConfigError(
            f"{project.file}: protos.root ({root}) holds no .proto file",
            fix="add one, or remove the `protos` key",
        )
    folder = settings.package.replace(".", "/")
    destination = project.in_place(folder)
    if root.resolve() in destination.resolve().parents:
        raise ConfigError(
            f"{project.file}: protos.root holds {destination}, which receives copies of the protos",
            fix="name that very folder as the root, or one apart from it",
        )
    modules = _proto_modules(root, names)
    members = [f"{folder}/{module}_pb2.{kind}" for module in modules for kind in ("py", "pyi")]
    return Edge(
        name="protos",
        module="opforge.codegen.protos",
        arguments=[str(root), folder, "protos", *names],
        inputs=[*(root / name for name in names), _HERE / "protos.py", *_protoc_files()],
        shipped={member: f"protos/{member}" for member in members},
    )


def _proto_modules(root: Path, names: list[str]) -> list[str]:
    """The paths that protoc gives their modules, less `_pb2`."""
    modules: list[str] = []
    for name in names:
        module = name.removesuffix(".proto").replace("-", "_").replace(".", "/")
        if module in modules or not all(part.isidentifier() for part in module.split("/")):
            raise ConfigError(
                f"{root / name} would get no Python module of its own that can be imported",
                fix="rename it, with letters, digits and underscores, and no digit first",
            )
        modules.append(module)
    return modules


def _protoc_files() -> list[Path]:
    spec = importlib.util.find_spec("grpc_tools")
    if spec is None or spec.origin is None:
        raise ConfigError(
            "the project has protos, but protoc is not installed beside opforge",
            fix="install opforge with its `proto` extra, or run `pip install grpcio-tools` there",
        )
    return sorted(Path(spec.origin).parent.glob("_protoc_compiler*.so"))
