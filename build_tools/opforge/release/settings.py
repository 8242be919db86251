"""Reads `[tool.opforge.release]`."""

import re
from dataclasses import dataclass, field

from opforge.base import tables
from opforge.base.errors import ConfigError, located
from opforge.plan.abi import abi_of
from opforge.project.model import Project
from opforge.toolchain import platforms
from opforge.verify import PYPI_SIZE_LIMIT_MB

TABLE = "tool.opforge.release"
NEWEST = "newest"
RECORDS_FOLDER = "releases"
UNLABELLED_FOLDER = "unlabelled"
PYPI_FOLDER = "to-pypi"  # no variant's name has a dash

_SECURE = re.compile(r"https://|http://(([\w.-]+\.)?localhost|127(\.\d+){3}|\[::1\])(:\d+)?(/|$)")
_FORMS = {
    "python": (r"3\.\d+", '"3.12"'),
    "torch": (r"\d+\.\d+(\.\d+(\+[a-z0-9.]+)?)?", '"2.13", "2.13.0" or "2.13.0+cpu"'),
    "cuda": (r"\d+\.\d", '"12.8"'),
    "rocm": (r"\d+\.\d+", '"6.4"'),
    "image": (r"\w[\w.:/@-]*", "the name of a container image"),
    "variants": (r"[a-z][a-z0-9]*", "lower-case letters and digits, such as cu128"),
    "index": (r"https?://[^\s@?#'\"]+", '"https://OWNER.github.io/REPOSITORY/wheels"'),
    "emulate": (r"\w[\w.-]*", 'a processor that qemu knows, such as "Haswell"'),
}


@dataclass(frozen=True)
class Variant:
    """An accelerator has a key for its toolkit's version, and may have one for more packages."""

    cuda: str | None = None
    """The version of the CUDA toolkit. It turns `USE_CUDA` on."""
    cuda_packages: tuple[str, ...] = ()
    """More conda-forge packages for the toolkit."""
    rocm: str | None = None
    """The version of ROCm in the variant's image. It turns `USE_ROCM` on."""
    image: str | None = None
    """The manylinux image to build in, in place of the builder's."""
    flags: dict[str, bool | int | str] = field(default_factory=dict)
    """Flags for its build."""
    torch: tuple[str, ...] = ()
    """Replaces the release's `torch`."""


@dataclass(frozen=True)
class MatrixEntry:
    python: str
    """A version, such as `3.12`."""
    torch: str
    """A version, such as `2.10` or `2.13.0+cpu`, or `newest`."""
    emulate: tuple[str, ...] = ()
    """Processors, such as `Nehalem`, on which qemu runs an x86-64 CPU wheel again."""


Matrix = tuple[MatrixEntry, ...]


@dataclass(frozen=True)
class ReleaseSettings:
    variants: dict[str, Variant] = field(default_factory=dict)
    """Each gets a wheel and an index. By default they are `cpu`, and with CUDA code `cu128` and
    `cu130`."""
    platforms: tuple[str, ...] = ()
    """The platforms to build for; by default this machine's."""
    matrix: Matrix = ()
    """Where each stable wheel is tested. By default that is `min-torch` on the oldest Python, and
    the newest torch on the newest."""
    python: tuple[str, ...] = ()
    """The Pythons to support; by default those from 3.11 to 3.13 that `requires-python` allows."""
    torch: tuple[str, ...] = ()
    """Under the ATen ABI, the versions to build for; by default that of `build-torch`."""
    cibuildwheel: str | None = None
    """A file with `[tool.cibuildwheel]`, if that is not pyproject.toml."""
    max_size_mb: int = PYPI_SIZE_LIMIT_MB
    """The audit's size limit."""
    index: str | None = None
    """The address at which the output folder is published: https, or on this machine."""

    @property
    def address(self) -> str | None:
        """Where the output folder is published."""
        return self.index and self.index.rstrip("/")


def read(project: Project) -> ReleaseSettings:
    settings = tables.read_table(ReleaseSettings, project.settings.release, project.file, TABLE)
    variants, matrix = settings.variants.values(), settings.matrix
    built_for = [*settings.torch, *(version for variant in variants for version in variant.torch)]
    written = {
        "python": [*settings.python, *(entry.python for entry in matrix)],
        "torch": [*built_for, *(entry.torch for entry in matrix if entry.torch != NEWEST)],
        "cuda": [variant.cuda for variant in variants if variant.cuda is not None],
        "rocm": [variant.rocm for variant in variants if variant.rocm is not None],
        "image": [variant.image for variant in variants if variant.image is not None],
        "variants": list(settings.variants),
        "index": [] if settings.index is None else [settings.index],
        "emulate": [processor for entry in matrix for processor in entry.emulate],
    }
    for key, values in written.items():
        pattern, example = _FORMS[key]
        for value in values:
            if not re.fullmatch(pattern, value):
                raise mistake(project, f"{key} cannot have {value!r}", f"write {example}")
    if settings.index and not is_secure(settings.index):
        raise mistake(project, "installs would fetch code from `index` over http", "write https://")
    with located(f"{project.file}: {TABLE}"):
        for name in settings.platforms:
            platforms.named(name)
    for name in settings.variants.keys() & {RECORDS_FOLDER, UNLABELLED_FOLDER}:
        raise mistake(project, f"the output folder '{name}' has another use", "rename the variant")
    for name in (name for name, item in settings.variants.items() if item.cuda and item.rocm):
        raise mistake(project, f"variant '{name}' has both cuda and rocm", "make it two variants")
    uses_aten = abi_of(project).uses_aten
    if built_for and not uses_aten:
        raise mistake(project, "one stable wheel serves every torch", "remove the key 'torch'")
    if matrix and uses_aten:
        reason = "an ATen wheel is tested under the torch that it was built for"
        raise mistake(project, reason, "remove 'matrix', and list versions in 'torch' and 'python'")
    return settings


def is_secure(url: str) -> bool:
    return bool(_SECURE.match(url))


def mistake(project: Project, reason: str, fix: str) -> ConfigError:
    return ConfigError(f"{project.file}: {TABLE}: {reason}", fix=fix)
