"""The keys of `[tool.opforge]`. ci/reference.py makes the manual and the schema from these."""

from dataclasses import dataclass, field, fields, replace
from typing import Literal, TypeVar

from opforge.base import defaults

FIRST_STABLE_TORCH: str = defaults.table("torch")["first-stable"]

ModuleKind = Literal[True, False, "abi3", "untagged"]


@dataclass(frozen=True)
class Flag:
    default: bool = False
    """Its value when nothing sets it."""
    help: str = ""
    """A description for `opforge info`."""
    requires: str | tuple[str, ...] = ()
    """Flags that must be on for this one to be on."""
    macro: bool = True
    """Whether C++ gets it as a macro that is 0 or 1."""


@dataclass(frozen=True)
class Inputs:
    sources: tuple[str, ...] = ()
    """Patterns of `.cpp`, `.cc`, `.cxx`, `.c`, `.cu` and `.hip` files."""
    isa_sources: tuple[str, ...] = ()
    """Files to compile once for each instruction set. `sources` may match them too."""
    include_dirs: tuple[str, ...] = ()
    """Folders to search for headers."""
    defines: tuple[str, ...] = ()
    """Macros, as `NAME` or `NAME=value`."""
    cxx_flags: tuple[str, ...] = ()
    """Options for the C and C++ compilers."""
    cuda_flags: tuple[str, ...] = ()
    """Options for nvcc."""
    rocm_flags: tuple[str, ...] = ()
    """Options for hipcc."""
    link_flags: tuple[str, ...] = ()
    """Options and libraries for the linker."""
    libraries: tuple[str, ...] = ()
    """The project's libraries to link."""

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
    """The NVIDIA architectures that this code is for, if not for all."""
    rocm_archs: tuple[str, ...] = ()
    """The AMD architectures that this code is for, if not for all."""


@dataclass(frozen=True)
class BinarySettings(Group):
    when: str | tuple[str, ...] = ()
    """Flags that must all be on for it to be built. `!NAME` asks for one to be off."""
    add_when: dict[str, Inputs] = field(default_factory=dict)
    """Values to add under a flag or a platform, by its name."""
    groups: dict[str, Group] = field(default_factory=dict)
    """Files with options of their own, by a lower-case name."""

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
    """Makes it a module that Python imports, and defines `TORCH_EXTENSION_NAME`."""

    @property
    def is_tied_to_python(self) -> bool:
        return self.python_module in (True, "untagged")


@dataclass(frozen=True)
class TestSettings(BinarySettings):
    torch: bool = False
    """Gives the program torch's headers and libraries, as `libraries` also does."""


@dataclass(frozen=True)
class Protos:
    root: str
    """The folder of the `.proto` files, which import each other by their paths below it."""
    package: str
    """The Python package that gets each file, with its `_pb2.py` and `_pb2.pyi`."""
    extra: str | None = None
    """If set, the wheel requires protobuf only in this extra."""


@dataclass(frozen=True)
class Settings:
    packages: tuple[str, ...]
    """The folders of your Python packages, and the `.py` files of top-level modules."""
    libraries: dict[str, LibrarySettings]
    """The shared libraries, by their import names."""
    libraries_optional: bool = False
    """Allows a build in which every library is off. It gives a `py3-none-any` wheel."""
    common: Inputs = field(default_factory=Inputs)
    """Values that all libraries share. Each library's own come after them."""
    generators: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Python scripts that write sources, each with its arguments."""
    abi: Literal["stable", "aten"] = "stable"
    """The part of torch's C++ interface that your code uses."""
    min_torch: str | None = None
    """The oldest torch to support; 2.10 by default under the stable ABI."""
    build_torch: str | None = None
    """The requirement to install when there is no torch. By default it is `torch==2.13.0`, or the
    newest if `min-torch` or Python is too new for that."""
    include: tuple[str, ...] = ()
    """Hidden files and prebuilt libraries to ship, as patterns of paths in the wheel."""
    exclude: tuple[str, ...] = ()
    """Files to leave out, as patterns of paths in the wheel."""
    system_libraries: tuple[str, ...] = ()
    """Patterns such as `libavcodec.so.*` for libraries that users are to install themselves."""
    ops: str | None = None
    """The ops.yaml that declares your operators."""
    protos: Protos | None = None
    """`.proto` files to compile to Python."""
    headers: tuple[str, ...] = ()
    """Folders of headers to ship. They are also on every include path."""
    inputs: tuple[str, ...] = ()
    """Patterns of files that the build depends on, though no tool reports reading them."""
    cmake: str | None = None
    """Your own CMakeLists.txt."""
    smoke: str | None = None
    """A Python script that ships in the wheel, and that `opforge smoke` runs."""
    test_requires: tuple[str, ...] = ("pytest",)
    """What `opforge test` installs."""
    tests: dict[str, TestSettings] = field(default_factory=dict)
    """C++ test programs, by name. Each exits with 0 to pass, or 77 to be skipped."""
    flags: dict[str, Flag | bool | int | str] = field(default_factory=dict)
    """Your own flags, and values for the built-in ones."""
    release: dict = field(default_factory=dict)  # type: ignore[type-arg]  # read by release/
    """The settings of `opforge release`."""
