"""`_opforge.json`: how a package was built. The loader, `smoke`, `audit` and releases read it.

It holds no path of the build machine and no time, so that wheels are reproducible. Each
accelerator has keys of its own, named after it: `cuda`, `cuda_archs` and `cuda_only`.
"""

import json
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from opforge import __version__
from opforge.plan.abi import BY_NAME, Abi
from opforge.plan.model import BuildPlan, Linking
from opforge.project import prebuilt
from opforge.project.flags import CHANGE_NO_OBJECT
from opforge.project.settings import ModuleKind
from opforge.toolchain import accelerators, platforms
from opforge.toolchain.accelerators.interface import Accelerator, GpuCode

FILE_NAME = "_opforge.json"
FORMAT = 1


class LibraryRecord(NamedTuple):
    name: str
    file: str
    python_module: ModuleKind
    accelerator: Accelerator | None
    gpu_only: bool

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "LibraryRecord":
        accelerator = next((item for item in accelerators.ALL if stored.get(item.name)), None)
        gpu_only = accelerator is not None and bool(stored[f"{accelerator.name}_only"])
        return cls(stored["name"], stored["file"], stored["python_module"], accelerator, gpu_only)

    def as_json(self) -> dict[str, Any]:
        stored = {"name": self.name, "file": self.file, "python_module": self.python_module}
        for accelerator in accelerators.ALL:
            stored[accelerator.name] = accelerator is self.accelerator
            stored[f"{accelerator.name}_only"] = accelerator is self.accelerator and self.gpu_only
        return stored


class BuildRecord(NamedTuple):
    name: str
    variant: str
    abi: Abi
    torch: str
    """The version that it was built against."""
    min_torch: str | None
    torch_requirement: str
    flags: dict[str, bool]
    gpu_code: GpuCode | None
    compiler: str
    opforge: str
    libraries: tuple[LibraryRecord, ...]
    files: tuple[str, ...]
    """Everything that the build added to the package, by its path in the wheel."""
    smoke: str | None
    """The smoke script's path in the wheel."""
    setup_py: bool = False
    """Whether its sdist is built by setuptools, and not by opforge's backend."""
    index_address: str | None = None
    """The address of the project's other wheels, for the fixes that the loader offers."""
    required_libraries: tuple[str, ...] = ()
    """Those of other distributions that it links, relative to site-packages."""
    cxx11_abi: bool = True
    """Whether that torch has libstdc++'s newer strings, as every torch from 2.7 has."""
    platform: str = ""
    """Its name; empty in a record of 0.1.0."""
    system_libraries: tuple[str, ...] = ()
    """Patterns for those that its users are to install themselves."""

    @classmethod
    def of(cls, plan: BuildPlan, name: str, files: list[str], smoke: str | None) -> "BuildRecord":
        cxx = plan.toolchain.cxx
        required = {path for item in plan.libraries for path in _required(item.recipe.linking)}
        return cls(
            name=name,
            variant=plan.variant,
            abi=plan.abi,
            torch=plan.target.torch.version,
            min_torch=plan.project.min_torch,
            torch_requirement=plan.torch_requirement,
            flags={flag: s.on for flag, s in plan.flags.items() if flag not in CHANGE_NO_OBJECT},
            gpu_code=plan.gpu_code,
            compiler=f"{cxx.family} {cxx.version}" if plan.libraries else "none",
            opforge=__version__,
            libraries=tuple(
                LibraryRecord(
                    item.name, item.file, item.python_module, item.recipe.accelerator, item.gpu_only
                )
                for item in plan.libraries
            ),
            files=tuple(files),
            smoke=smoke,
            index_address=str(plan.project.settings.release.get("index", "")).rstrip("/") or None,
            required_libraries=tuple(sorted(required)),
            cxx11_abi=plan.target.torch.cxx11_abi,
            platform=plan.target.platform.name if plan.libraries else platforms.ANY,
            system_libraries=plan.project.settings.system_libraries,
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "BuildRecord":
        """Reads a stored record. Only the ABI is required: an audit judges the rest.

        A value of the wrong shape raises a KeyError, TypeError, ValueError or AttributeError.
        """
        return cls(
            name=str(stored.get("name", "")),
            variant=str(stored.get("variant", "")),
            abi=BY_NAME[stored["abi"]],
            torch=str(stored.get("torch", "")),
            min_torch=_optional_text(stored["min_torch"]),
            torch_requirement=str(stored.get("torch_requirement", "")),
            flags=dict(stored.get("flags", {})),
            gpu_code=_read_gpu_code(stored),
            compiler=str(stored.get("compiler", "")),
            opforge=str(stored.get("opforge", "")),
            libraries=tuple(map(LibraryRecord.from_json, stored.get("libraries", ()))),
            files=tuple(map(str, stored.get("files", ()))),
            smoke=_optional_text(stored.get("smoke")),
            setup_py=bool(stored.get("setup_py")),
            index_address=_optional_text(stored.get("index")),
            required_libraries=tuple(map(str, stored.get("required_libraries", ()))),
            cxx11_abi=bool(stored.get("cxx11_abi", True)),
            platform=str(stored.get("platform", "")),
            system_libraries=tuple(map(str, stored.get("system_libraries", ()))),
        )

    def as_json(self) -> dict[str, Any]:
        for_gpus: dict[str, Any] = {}
        for accelerator in accelerators.ALL:
            code = self.gpu_code if self.accelerator is accelerator else None
            for_gpus[accelerator.name] = code.version if code else None
            for_gpus[f"{accelerator.name}_archs"] = [*code.architectures] if code else []
            if code and code.runs_on_any:
                for_gpus[f"{accelerator.name}_runs_on_any"] = True
        stored = {
            "format": FORMAT,
            "name": self.name,
            "variant": self.variant,
            **({"platform": self.platform} if self.platform else {}),
            "abi": self.abi.name,
            "torch": self.torch,
            "min_torch": self.min_torch,
            "torch_requirement": self.torch_requirement,
            "flags": self.flags,
            **for_gpus,
            "compiler": self.compiler,
            "opforge": self.opforge,
            "libraries": [library.as_json() for library in self.libraries],
            "files": [*self.files],
            "smoke": self.smoke,
        }
        optional = {
            "setup_py": self.setup_py,
            "index": self.index_address,
            "required_libraries": [*self.required_libraries],
            "system_libraries": [*self.system_libraries],
        }
        stored |= {key: value for key, value in optional.items() if value}
        return stored if self.cxx11_abi else stored | {"cxx11_abi": False}

    def as_bytes(self) -> bytes:
        return (json.dumps(self.as_json(), indent=2) + "\n").encode()

    @property
    def accelerator(self) -> Accelerator | None:
        return self.gpu_code.accelerator if self.gpu_code else None


def _required(linking: Linking) -> Iterator[str]:
    stems = tuple(stem for word in linking.libraries if (stem := prebuilt.stem_of(word)))
    for folder in linking.package_folders:
        names = os.listdir(folder.here) if os.path.isdir(folder.here) else []
        for name in filter(prebuilt.is_library, names):
            if name.startswith(stems):
                yield f"{folder.installed}/{name}"


def _read_gpu_code(stored: dict[str, Any]) -> GpuCode | None:
    for accelerator in accelerators.ALL:
        version, names = stored.get(accelerator.name), stored.get(f"{accelerator.name}_archs", ())
        if version or names:
            runs_on_any = bool(stored.get(f"{accelerator.name}_runs_on_any"))
            return GpuCode(accelerator, str(version), tuple(map(str, names)), runs_on_any)
    return None


def _optional_text(value: object) -> str | None:
    return str(value) if value else None
