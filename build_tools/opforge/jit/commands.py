"""The compiles and the link of a request, with the options that torch would give them."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

from opforge.base.context import Context
from opforge.base.errors import ConfigError
from opforge.cxx.command import Command, standard_in
from opforge.inputs.probe_cache import ProbeCache
from opforge.jit.request import CUDA_ENDINGS, Request
from opforge.plan.architectures import architectures_of_build
from opforge.project.model import Project
from opforge.project.settings import Settings
from opforge.toolchain import accelerators, survey, target

_HEEDED = ("STABLE_ABI", "CCACHE", "PCH", "LEAN_HEADERS", "MAX_JOBS", "TORCH_CUDA_ARCH_LIST")


class Commands:
    def __init__(self, request: Request, folder: Path, context: Context) -> None:
        self._request, cache = request, ProbeCache(folder.parent)
        settings = Settings(packages=(), libraries={}, abi="aten")
        project = Project(folder, {"project": {"name": request.name}}, settings, {})
        given = {"USE_CUDA": str(int(bool(request.cuda)))}
        heeded = {name: text for name, text in context.environ.items() if name.endswith(_HEEDED)}
        context_for_flags = context._replace(environ=heeded)
        self.choices = accelerators.read_flags(project, given, "the call", context_for_flags)
        # This process may have found its torch in a way that a new one would not.
        environ = {**context.environ, "PYTHONPATH": str(Path(torch.__file__).parents[1])}
        environ |= {"CUDA_HOME": request.cuda.home} if request.cuda else {}
        found = target.require(sys.executable, "this process", environ, cache)
        compilers = survey.find_compilers(project, environ, cache)
        self.toolchain = survey.survey(project, self.choices, found, compilers, environ, cache)
        self._host_compiler = environ.get("CC")
        if request.build_directory and not os.path.isdir(request.build_directory):
            raise ConfigError("its build_directory does not exist")

    def compile(self, source: str, first: list[str]) -> Command:
        """Without its output."""
        request, toolchain = self._request, self.toolchain
        words = [
            *first,
            f"-DTORCH_EXTENSION_NAME={request.name}",
            "-DTORCH_API_INCLUDE_EXTENSION_H",
        ]
        words += [f"-I{folder}" for folder in request.include_folders]
        words += [word for folder in self._system_folders() for word in ("-isystem", folder)]
        if not toolchain.target.torch.cxx11_abi:
            words.append("-D_GLIBCXX_USE_CXX11_ABI=0")
        # Or a static variable of an inline function would keep its value from before an edit.
        host = ["-fPIC", *["-fno-gnu-unique"] * (toolchain.cxx.family == "gcc")]
        standard = f"-std=c++{toolchain.target.torch.cxx_standard}"
        if not (request.cuda and toolchain.toolkit and source.endswith(CUDA_ENDINGS)):
            words += [*host, standard, *request.cxx_options]
            return Command([*toolchain.cxx.command, *words, "-c", source])
        toolkit, own = toolchain.toolkit, request.cuda_options
        with_gpus = toolchain._replace(local_gpus=request.cuda.gpus)
        names = architectures_of_build(self.choices, with_gpus, "rebuild").names
        has_its_own = any("arch" in word and "TORCH_EXTENSION_NAME" not in word for word in own)
        words += toolkit.accelerator.compile_options(
            () if has_its_own else names, host, uses_aten=False
        )
        words += [*request.cuda.options, *own, *([] if standard_in(own) else [standard])]
        if not Command(["nvcc", *own]).has("-ccbin"):
            words += ["-ccbin", self._host_compiler or toolkit.host_compiler]
        return Command([toolkit.compiler, *words, "-c", source])

    def link(self, objects: list[str], *, is_stable: bool) -> Command:
        request, toolchain = self._request, self.toolchain
        names = ["torch_cpu"] if is_stable else ["c10", "torch_cpu", "torch", "torch_python"]
        folders = [f"{toolchain.target.torch.prefix}/lib"]
        if request.cuda and toolchain.toolkit:
            names += [*["c10_cuda"] * (not is_stable), "torch_cuda", "cudart"]
            folders += [*toolchain.toolkit.library_folders, *request.cuda.library_folders]
        words = [*request.link_options, *(f"-L{f}" for f in folders), *(f"-l{n}" for n in names)]
        # A Python package has a library only under its versioned name.
        at_hand = toolchain.gpu_libraries.by_option
        words = [at_hand[word].file if word in at_hand else word for word in words]
        return Command([*toolchain.cxx.command, *objects, "-shared", *words])

    def _system_folders(self) -> Iterator[str]:
        toolchain, cuda = self.toolchain, self._request.cuda
        headers = f"{toolchain.target.torch.prefix}/include"
        yield from (headers, f"{headers}/torch/csrc/api/include")
        yield from cuda.include_folders if cuda else ()
        yield from toolchain.gpu_libraries.include_folders.values()
        yield toolchain.target.python.include
