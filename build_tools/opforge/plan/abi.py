"""The two ways of building against torch, and all that follows from the choice."""

import re
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar

from opforge.base import defaults
from opforge.base.errors import ConfigError
from opforge.base.versions import release_of
from opforge.project.flags import USE_STABLE_ABI, Choices
from opforge.project.model import Project
from opforge.project.settings import FIRST_STABLE_TORCH
from opforge.toolchain.target import Torch


class Abi(ABC):
    name: ClassVar[str]
    uses_aten: ClassVar[bool]
    """Its code links to torch's C++ symbols, and so works with one minor release of torch."""
    is_spelled_like_aten: ClassVar[bool]
    """Its sources expect the options of torch's own builder."""
    torch_libraries: ClassVar[tuple[str, ...]]
    visibility_options: ClassVar[tuple[str, ...]]
    header_savings: ClassVar[tuple[str, ...]]
    """Those that can pay."""

    def __repr__(self) -> str:
        return self.name  # the same in every process, as a fingerprint needs

    @abstractmethod
    def cxx_standard(self, torch: Torch) -> int: ...

    @abstractmethod
    def define(self, project: Project, torch: Torch) -> str:
        """The macro that all code which includes torch's headers must agree on."""

    @abstractmethod
    def torch_requirement(self, project: Project, torch: Torch) -> str:
        """The versions of torch that can load what was built against this one."""


class _Stable(Abi):
    name = "stable"
    uses_aten = is_spelled_like_aten = False
    torch_libraries = ("torch_cpu",)
    visibility_options: ClassVar[tuple[str, ...]] = ("-fvisibility=hidden",)
    header_savings: ClassVar[tuple[str, ...]] = ()

    def cxx_standard(self, torch: Torch) -> int:
        last_known = release_of(defaults.table("torch")["last-stable-with-cxx17"])
        return 17 if release_of(torch.version) <= last_known else torch.cxx_standard

    def define(self, project: Project, torch: Torch) -> str:
        major, minor = release_of(str(project.min_torch))
        return f"TORCH_TARGET_VERSION=0x{major:02x}{minor:02x}000000000000"

    def torch_requirement(self, project: Project, torch: Torch) -> str:
        return f"torch>={project.min_torch}"


class _Aten(Abi):
    name = "aten"
    uses_aten = is_spelled_like_aten = True
    torch_libraries = ("torch_cpu", "c10", "torch")
    visibility_options = ()
    header_savings = ("lean", "precompiled")

    def cxx_standard(self, torch: Torch) -> int:
        return torch.cxx_standard

    def define(self, project: Project, torch: Torch) -> str:
        return f"_GLIBCXX_USE_CXX11_ABI={int(torch.cxx11_abi)}"

    def torch_requirement(self, project: Project, torch: Torch) -> str:
        return (
            "torch=={}.{}.*".format(*release_of(torch.version)) if torch.is_installed else "torch"
        )


class _AtenOnStable(_Stable):
    is_spelled_like_aten = True
    visibility_options = ()
    header_savings = ("precompiled",)

    def cxx_standard(self, torch: Torch) -> int:
        return torch.cxx_standard


STABLE, ATEN = _Stable(), _Aten()
BY_NAME: dict[str, Abi] = {abi.name: abi for abi in (STABLE, ATEN)}


def abi_of(project: Project) -> Abi:
    return _AtenOnStable() if project.replaces_aten else BY_NAME[project.settings.abi]


def with_chosen_abi(project: Project, choices: Choices) -> Project:
    """As USE_STABLE_ABI makes it."""
    if not choices.requested(USE_STABLE_ABI) or not abi_of(project).uses_aten:
        return project
    if project.settings.ops:
        raise ConfigError(
            f"{USE_STABLE_ABI}=1 cannot change the code generated from {project.settings.ops}",
            fix='set abi = "stable", and give the kernels the types that kernels.h then declares',
        )
    settings = replace(project.settings, abi="stable", min_torch=FIRST_STABLE_TORCH)
    return replace(project, settings=settings, replaces_aten=True)


def targeted_torch(text: str) -> tuple[int, int] | None:
    """The release that a definition of TORCH_TARGET_VERSION in this text names."""
    named = re.search(r"(?i)\bD?TORCH_TARGET_VERSION\W+0x([\da-f]{1,2})([\da-f]{2})0{12}", text)
    return (int(named[1], 16), int(named[2], 16)) if named else None
