"""The compiler and linker options of each library and test."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from opforge.base import defaults
from opforge.base.versions import release_of
from opforge.plan.abi import Abi
from opforge.plan.model import Recipe
from opforge.plan.selection import Selected
from opforge.project.flags import Switch
from opforge.project.model import Project
from opforge.project.settings import BinarySettings, LibrarySettings
from opforge.toolchain import accelerators
from opforge.toolchain.compiler import split_words
from opforge.toolchain.survey import Toolchain

_SANITIZERS = {"USE_ASAN": "address", "USE_UBSAN": "undefined"}

_Binary = Selected[BinarySettings]


class RecipeMaker(NamedTuple):
    """Holds what all the recipes of one build share."""

    project: Project
    toolchain: Toolchain
    abi: Abi
    flags: dict[str, Switch]
    architectures: tuple[str, ...]
    languages: tuple[str, ...]
    build_dir: Path

    def recipe(self, binary: _Binary) -> Recipe:
        return Recipe(
            sources=binary.sources,
            isa_sources=binary.isa_sources,
            include_dirs=(*binary.settings.include_dirs, *self.project.settings.headers),
            accelerator=binary.accelerator,
            compile_options={name: self._compile_options(binary, name) for name in self.languages},
            link_options=self._link_options(binary),
            link_libraries=self._link_libraries(binary),
            uses_openmp=self._uses_openmp(binary),
        )

    def _compile_options(self, binary: _Binary, language: str) -> list[str]:
        """Later options win, so the user's come last."""
        toolkit, variables = self.toolchain.toolkit, self.toolchain.variables
        options = ["-O0", "-g"] if self.flags["DEBUG"].on else ["-O3", "-DNDEBUG"]
        options += [f"-D{define}" for define in self._defines(binary)]
        if toolkit and language == toolkit.accelerator.language:
            options += toolkit.accelerator.compile_options(
                self.architectures, self.abi.visibility_options, uses_aten=self.abi.uses_aten
            )
            options += toolkit.accelerator.project_options(binary.settings)
        else:
            written = binary.settings.cxx_flags
            options += [*self.abi.visibility_options, *self._sanitizers(), *self._path_maps()]
            options += [
                word for word in written if language == "CXX" or not word.startswith("-std=")
            ]
            options += split_words("CPPFLAGS", variables)
        return options + split_words(f"{language}FLAGS", variables)

    def _defines(self, binary: _Binary) -> list[str]:
        settings, built_in = binary.settings, accelerators.built_in_flags().switches
        defines = [f"{name}={int(s.on)}" for name, s in self.flags.items() if name not in built_in]
        defines.append(self.abi.define(self.project, self.toolchain.target.torch))
        if binary.accelerator:
            defines += binary.accelerator.defines(uses_aten=self.abi.uses_aten)
        if isinstance(settings, LibrarySettings) and settings.python_module:
            defines.append(f"TORCH_EXTENSION_NAME={binary.name.rpartition('.')[2]}")
            defines.append("TORCH_API_INCLUDE_EXTENSION_H")
            if settings.python_module == "abi3":
                major, minor = release_of(defaults.table("python")["limited-api"])
                defines.append(f"Py_LIMITED_API=0x{major:02X}{minor:02X}0000")
        return [*defines, *settings.defines]

    def _sanitizers(self) -> list[str]:
        chosen = [f"-fsanitize={kind}" for flag, kind in _SANITIZERS.items() if self.flags[flag].on]
        shared = ["-fno-sanitize-recover=all", "-fno-omit-frame-pointer", "-g1"]
        return [*chosen, *shared] if chosen else []

    def _path_maps(self) -> list[str]:
        """Paths in a binary are relative to the project, so no folder's name changes its bytes."""
        root, build = self.project.root, self.build_dir
        as_the_launcher_writes_it = os.path.relpath(root, build)
        maps = (f"{root}/=", f"{as_the_launcher_writes_it}/=", f"{build}=.", f"{build}/=")
        return [f"-ffile-prefix-map={mapping}" for mapping in maps]

    def _link_options(self, binary: _Binary) -> list[str]:
        options = self._sanitizers()
        is_module = isinstance(binary.settings, LibrarySettings) and binary.settings.python_module
        if not is_module and not options:  # those two take symbols from the process that loads them
            options.append(self.toolchain.target.platform.refuse_undefined_symbols)
        return options

    def _link_libraries(self, binary: _Binary) -> list[str]:
        settings, of_torch = binary.settings, []
        if self.abi.uses_aten and isinstance(settings, LibrarySettings):
            of_torch += ["-ltorch_python"] if settings.is_tied_to_python else []
            of_torch += binary.accelerator.aten_libraries() if binary.accelerator else []
        written = [*settings.link_flags, *split_words("LDFLAGS", self.toolchain.variables)]
        if self._uses_openmp(binary):
            written = [word for word in written if word not in ("-fopenmp", "-lgomp")]
            written.append(self._openmp_runtime(binary))
        return [*of_torch, *written]

    def _uses_openmp(self, binary: _Binary) -> bool:
        written = [*binary.settings.cxx_flags, self.toolchain.variables.get("CXXFLAGS", "")]
        if binary.accelerator:
            written += binary.accelerator.project_options(binary.settings)
        return any("-fopenmp" in re.split(r"[\s,=]", word) for word in written)

    def _openmp_runtime(self, binary: _Binary) -> str:
        """A second runtime would have its own threads, and ignore `torch.set_num_threads`.

        Some releases of torch rename theirs, so a stable library must ask for the common name.
        """
        is_bound = self.abi.uses_aten and isinstance(binary.settings, LibrarySettings)
        bundled = self.toolchain.target.torch.openmp
        return (
            bundled if bundled and is_bound and self.toolchain.cxx.family == "gcc" else "-fopenmp"
        )
