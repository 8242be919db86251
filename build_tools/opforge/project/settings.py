"""The keys of `[tool.opforge]`. docs/reference/configuration.md describes each."""

from dataclasses import dataclass, field, fields, replace
from typing import Literal, TypeVar

from opforge.base import defaults

FIRST_STABLE_TORCH: str = defaults.table("torch")["first-stable"]

ModuleKind = Literal[True, False, "abi3", "untagged"]


@dataclass(frozen=True)
class Flag:
    default: bool = False
    help: str = ""
    requires: str | tuple[str, ...] = ()
    macro: bool = True


@dataclass(frozen=True)
class Inputs:
    sources: tuple[str, ...] = ()
    isa_sources: tuple[str, ...] = ()
    include_dirs: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()
    cxx_flags: tuple[str, ...] = ()
    cuda_flags: tuple[str, ...] = ()
    rocm_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()

    @property
    def all_flags(self) -> tuple[str, ...]:
        return (*self.cxx_flags, *self.cuda_flags, *self.rocm_flags, *self.link_flags)


InputsT = TypeVar("InputsT", bound=Inputs)


def joined(base: InputsT, *parts: Inputs) -> InputsT:
    """`base`, with each of its lists replaced by those of `parts`, one after the other."""
    names = [item.name for item in fields(Inputs)]
    return replace(base, **{n: sum((getattr(part, n) for part in parts), ()) for n in names})


@dataclass(frozen=True)
class Group(Inputs):
    """Files that are compiled alike. An accelerator has one key here, named after it."""

    cuda_archs: tuple[str, ...] = ()
    rocm_archs: tuple[str, ...] = ()


@dataclass(frozen=True)
class BinarySettings(Group):
    when: str | tuple[str, ...] = ()
    add_when: dict[str, Inputs] = field(default_factory=dict)
    groups: dict[str, Group] = field(default_factory=dict)

    @property
    def conditions(self) -> tuple[str, ...]:
        """The flags that must all hold for it to be built."""
        return tuple(filter(None, [self.when] if isinstance(self.when, str) else self.when))

    @property
    def all_inputs(self) -> list[Inputs]:
        return [self, *self.add_when.values(), *self.groups.values()]


@dataclass(frozen=True)
class LibrarySettings(BinarySettings):
    python_module: ModuleKind = False

    @property
    def is_tied_to_python(self) -> bool:
        return self.python_module in (True, "untagged")


@dataclass(frozen=True)
class TestSettings(BinarySettings):
    torch: bool = False


@dataclass(frozen=True)
class Protos:
    root: str
    package: str
    extra: str | None = None


@dataclass(frozen=True)
class Settings:
    packages: tuple[str, ...]
    libraries: dict[str, LibrarySettings]
    libraries_optional: bool = False
    common: Inputs = field(default_factory=Inputs)
    generators: dict[str, tuple[str, ...]] = field(default_factory=dict)
    abi: Literal["stable", "aten"] = "stable"
    min_torch: str | None = None
    build_torch: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    ops: str | None = None
    protos: Protos | None = None
    headers: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    cmake: str | None = None
    smoke: str | None = None
    test_requires: tuple[str, ...] = ("pytest",)
    tests: dict[str, TestSettings] = field(default_factory=dict)
    flags: dict[str, Flag | bool | int | str] = field(default_factory=dict)
    release: dict = field(default_factory=dict)  # type: ignore[type-arg]  # read by release/
