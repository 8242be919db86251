"""The build plan. Every decision is made in it, so that a stage only has to carry it out."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from opforge.plan.abi import Abi
from opforge.project.flags import Choices, Option, Switch
from opforge.project.model import Project
from opforge.project.settings import ModuleKind
from opforge.toolchain.accelerators.interface import Accelerator, GpuCode
from opforge.toolchain.survey import Toolchain
from opforge.toolchain.target import Target

Purpose = Literal["rebuild", "wheel"]

HELPER_FOLDER = "_opforge_libs"
EXTERNAL_FOLDER = "external"
"""In a build folder: what the generators wrote, and links to the packages that the build uses."""


class WheelTag(NamedTuple):
    python: str
    abi: str
    platform: str


class Architectures(NamedTuple):
    names: tuple[str, ...]
    origin: str
    corrections: tuple[str, ...] = ()


class FileGroup(NamedTuple):
    """Sources with options of their own, which take the place of the recipe's."""

    name: str
    sources: tuple[str, ...]
    include_dirs: tuple[str, ...]
    architectures: tuple[str, ...]
    compile_options: dict[str, list[str]]


class PackageFolder(NamedTuple):
    """A folder of another distribution's shared libraries."""

    installed: str
    """Relative to site-packages."""
    here: str


class Linking(NamedTuple):
    libraries: Sequence[str]
    """What must follow the objects on the linker's command line."""
    options: Sequence[str] = ()
    siblings: tuple[str, ...] = ()
    """The names of the project's libraries that it links."""
    package_folders: tuple[PackageFolder, ...] = ()
    requirements: tuple[str, ...] = ()
    needs_driver: bool = False
    has_relocatable_code: bool = False
    device_options: Sequence[str] = ()
    """For a device link, which the project's own CMake code may ask for too."""
    uses_openmp: bool = False


class Recipe(NamedTuple):
    """How a library or test program is compiled and linked. Paths are relative to the project.

    Where the project's own build makes the commands, only the first four fields are known.
    """

    sources: tuple[str, ...]
    accelerator: Accelerator | None
    """The one that it has code for."""
    architectures: tuple[str, ...]
    linking: Linking
    isa_sources: tuple[str, ...] = ()
    include_dirs: tuple[str, ...] = ()
    system_include_dirs: tuple[str, ...] = ()
    """They are searched after the toolkit's."""
    compile_options: Mapping[str, list[str]] = {}
    """By CMake's name for the language."""
    groups: tuple[FileGroup, ...] = ()

    @property
    def has_sources(self) -> bool:
        """Otherwise only the project's own CMake code can give it any."""
        return bool(self.sources or self.isa_sources or self.groups)


class Library(NamedTuple):
    name: str
    recipe: Recipe
    file: str
    """Its path in a wheel."""
    python_module: ModuleKind
    gpu_only: bool
    """It exists only in a GPU build, and loads only under a GPU build of torch."""
    source_patterns: tuple[str, ...] = ()
    """The patterns that its sources were found by."""
    run_paths: tuple[str, ...] = ()
    """Where it finds the libraries of torch and of other packages."""
    links_torch_stub: bool = False
    """It is linked against a stand-in for torch's GPU library, which a CPU torch lacks."""
    defines_operators: bool = False
    """It holds the schemas of ops.yaml, and registers their CPU and composite kernels."""
    registers_gpu_kernels: bool = False


class TestProgram(NamedTuple):
    name: str
    recipe: Recipe
    uses_torch: bool
    loads: tuple[Library, ...]


class BuildPlan(NamedTuple):
    project: Project
    choices: Choices
    purpose: Purpose
    toolchain: Toolchain
    abi: Abi
    flags: dict[str, Switch]
    jobs: Option
    architectures: Architectures
    """Those of the toolchain's accelerator; none without one."""
    gpu_code: GpuCode | None
    """None if no library has any, even where a toolkit was asked for."""
    variant: str
    build_dir: Path
    languages: tuple[str, ...]
    cxx_standard: int
    abi_define: str
    torch_link_option: str
    header_savings: tuple[str, ...]
    """Which of "lean" and "precompiled" torch's headers may be."""
    libraries: tuple[Library, ...]
    tests: tuple[TestProgram, ...]
    left_out: dict[str, str]
    """Why, for the libraries and groups that no flag of their own has turned off."""
    generators: dict[str, list[str]]
    """The script and arguments of each one that the build needs."""
    external_links: dict[str, str]
    """By their name in `EXTERNAL_FOLDER`, the folders of packages that the build needs."""
    builds_tests: bool
    """Tests are configured either way, so that leaving them out changes no build folder."""
    torch_requirement: str
    wheel_tag: WheelTag
    warnings: tuple[str, ...]

    @property
    def target(self) -> Target:
        return self.toolchain.target

    @property
    def aten_headers(self) -> str:
        """A link to the headers that offer ATen's spelling; empty if it has no use for them."""
        can_serve = self.target.torch.is_installed and self.target.python.has_limited_api
        return str(self.build_dir / "aten") if can_serve and not self.abi.uses_aten else ""

    @property
    def requirements(self) -> tuple[str, ...]:
        """What the package needs at run time because of how it is built."""
        linked = {text for item in self.libraries for text in item.recipe.linking.requirements}
        return (self.torch_requirement, *sorted(linked))

    @property
    def may_link_siblings(self) -> bool:
        """Whether anything may link one of the project's libraries to another."""
        has_siblings = any(library.recipe.linking.siblings for library in self.libraries)
        return has_siblings or bool(self.project.settings.cmake)

    @property
    def helper_folder(self) -> str:
        """Where a wheel holds the project's shared libraries that the declared ones need."""
        return f"{self.project.package}/{HELPER_FOLDER}"
