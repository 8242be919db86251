"""The linker's options for each library and test."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from opforge.cxx import flag_paths
from opforge.cxx.command import arguments
from opforge.plan.abi import Abi
from opforge.plan.external import ExternalFolders
from opforge.plan.model import Linking, PackageFolder
from opforge.plan.selection import Selected
from opforge.project.settings import BinarySettings, LibrarySettings
from opforge.toolchain.compiler import split_words
from opforge.toolchain.survey import Toolchain

# The compiler's options that also choose runtime libraries, or steer link-time optimization.
_ALSO_FOR_LINKS = re.compile(
    r"-[fmOg].*|-pg?|-pthread|--?coverage|-static-lib.+|-[BL].+|-Wl,.+"
    r"|--?(stdlib|rtlib|sysroot|specs|target|gcc-toolchain|gcc-install-dir|param)=.+"
)
_WITH_THE_NEXT_WORD = ("-B", "-L", "-Xlinker", "--param", "--sysroot", "-target")
# In a link, these add code that changes the rounding of the whole process that loads the library.
_CHANGES_ROUNDING = re.compile(r"-ffast-math|-funsafe-math-optimizations|-mdaz-ftz|-mpc\d\d")

_Binary = Selected[BinarySettings]


class Linker(NamedTuple):
    toolchain: Toolchain
    abi: Abi
    external: ExternalFolders
    sanitizers: list[str]

    def linking(
        self, binary: _Binary, architectures: Iterable[str], gpu_options: Sequence[str]
    ) -> Linking:
        """`architectures` and `gpu_options` are those of all its files."""
        accelerator, variables = binary.accelerator, self.toolchain.variables
        own = [word for part in binary.parts for word in part.link_flags]
        written = [*self.external.flags(own), *split_words("LDFLAGS", variables)]
        if accelerator:
            written = accelerator.link_options(flag_paths.with_plain_libraries(written))
        at_hand = self.toolchain.gpu_libraries.by_option if accelerator else {}
        vendors = [at_hand[word] for word in written if word in at_hand]
        folders = self.external.package_folders(own)
        folders += [PackageFolder(v.package_folder, os.path.dirname(v.file)) for v in vendors]
        device_options = []
        if accelerator:
            written = self._with_gpu_libraries(written)
            device_options = accelerator.device_link_options(architectures, gpu_options)
        return Linking(
            options=self._options(binary),
            libraries=self._libraries(binary, written),
            siblings=binary.linked,
            package_folders=tuple(dict.fromkeys(folders)),
            requirements=tuple(library.requirement for library in vendors),
            needs_driver=accelerator is not None and accelerator.driver_option in written,
            has_relocatable_code=accelerator is not None
            and accelerator.is_relocatable(gpu_options, variables),
            device_options=device_options,
            uses_openmp=self._uses_openmp(binary),
        )

    def _options(self, binary: _Binary) -> list[str]:
        compiling = self.external.flags(word for part in binary.parts for word in part.cxx_flags)
        has_c = any(source.endswith(".c") for source in binary.sources)
        for variable in ("CFLAGS", "CXXFLAGS") if has_c else ("CXXFLAGS",):
            compiling += split_words(variable, self.toolchain.variables)
        options = [*self.sanitizers, *without_fast_math(_also_for_links(compiling))]
        is_module = isinstance(binary.settings, LibrarySettings) and binary.settings.python_module
        # Those two take symbols from the process that loads them.
        if not is_module and not any(word.startswith("-fsanitize=") for word in options):
            options.append(self.toolchain.target.platform.refuse_undefined_symbols)
        return options

    def _libraries(self, binary: _Binary, written: list[str]) -> list[str]:
        settings, of_torch = binary.settings, []
        if self.abi.uses_aten and isinstance(settings, LibrarySettings):
            of_torch += ["-ltorch_python"] if settings.is_tied_to_python else []
            of_torch += binary.accelerator.aten_libraries() if binary.accelerator else []
        if isinstance(settings, LibrarySettings) and settings.python_module:
            python, abi3 = self.toolchain.target.python, settings.python_module == "abi3"
            platform = self.toolchain.target.platform
            written += platform.python_link_options(python.include, python.version, abi3=abi3)
        if self._uses_openmp(binary):
            written = [word for word in written if word not in ("-fopenmp", "-lgomp")]
            written.append(self._openmp_runtime(binary))
        return [*of_torch, *without_fast_math(written)]

    def _with_gpu_libraries(self, words: list[str]) -> list[str]:
        """A Python package has a library only under its versioned name."""
        toolkit, at_hand = self.toolchain.toolkit, self.toolchain.gpu_libraries.by_option
        searched, result = [*toolkit.library_folders] if toolkit else [], []
        for word in words:
            folder, name = os.path.split(at_hand[word].file) if word in at_hand else ("", "")
            if name and folder not in searched:
                searched.append(self.external.link_to(at_hand[word].distribution, folder))
            result.append(f"-l:{name}" if name else word)
        return [*result, *(f"-L{folder}" for folder in dict.fromkeys(searched))]

    def _uses_openmp(self, binary: _Binary) -> bool:
        written = [self.toolchain.variables.get("CXXFLAGS", "")]
        for part in binary.parts:
            written += part.cxx_flags
            written += binary.accelerator.project_options(part) if binary.accelerator else ()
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


def _also_for_links(words: Iterable[str]) -> Iterator[str]:
    """Without -fopenmp, since the runtime is chosen apart."""
    for first, *value in (item.words for item in arguments(words)):
        is_wanted = first in _WITH_THE_NEXT_WORD if value else _ALSO_FOR_LINKS.fullmatch(first)
        if is_wanted and first != "-fopenmp":
            yield from (first, *value)


def without_fast_math(words: Iterable[str]) -> list[str]:
    kept = (word for word in words if not _CHANGES_ROUNDING.fullmatch(word))
    return ["-O3" if word in ("-Ofast", "-ffp-model=fast") else word for word in kept]
