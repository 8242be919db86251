"""Reads one setuptools extension into the lists of a library."""

import os
import re
from pathlib import Path

from opforge.adopt import options
from opforge.adopt.worlds import Extension, Observation
from opforge.project.globs import SOURCE_SUFFIXES, walk
from opforge.toolchain.target import Target

Lists = dict[str, list[str]]
"""The lists of one library, by their keys in pyproject.toml."""

PROVIDED_LIBRARIES = re.compile(r"c10(_cuda)?|torch(_cpu|_cuda|_python)?|cudart(_static)?")
_PROVIDED_FOLDERS = re.compile(r"/usr/local/cuda[^/]*(/.*)?|/.*-packages/pybind11/include")
_IN_A_PACKAGE = re.compile(r"(/.*-packages)/([A-Za-z_]\w*)(/.*)?")
_HEADER = re.compile(r".*\.(h\w*|cuh)")
_C_LINKAGE = re.compile(rb'extern\s*"C"|BEGIN_DECLS')


def uses_cuda(extension: Extension) -> bool:
    """BuildExtension also compiles the kernels of a CppExtension."""
    has_kernels = any(path.endswith(".cu") for path in extension["sources"])
    return has_kernels or "cudart" in extension["libraries"]


class ExtensionReader:
    def __init__(self, root: Path, seen: Observation, target: Target, notes: list[str]) -> None:
        self.root, self._notes, self._torch = root, notes, target.torch
        self._platform = target.platform
        self._provided = [target.torch.folder, target.python.include]
        self._setup_py = (root / "setup.py").read_text(errors="replace")
        self.packages: dict[str, str] = {}
        """The folders of the Python packages that the lists name as `{NAME}`."""
        self._written = {root / name for name in seen.written}
        self._shipped_folders = {
            os.path.dirname(os.path.normpath(root / source)): os.path.dirname(member)
            for member, source in seen.runs[0].files.items()
        }

    def mentions(self, pattern: str) -> bool:
        return bool(re.search(pattern, self._setup_py))

    def can_build(self, extension: Extension) -> bool:
        sources = [path for path in extension["sources"] if not _HEADER.fullmatch(path)]
        reasons = [] if sources else ["it lists no sources"]
        for path in sources:
            file = Path(os.path.normpath(self.root / path))
            if path.endswith(".pyx"):
                reasons.append(f"{path} needs Cython; install it and migrate again")
            elif not path.endswith(SOURCE_SUFFIXES):
                reasons.append(f"opforge cannot compile {path}")
            elif not (file.is_file() or file in self._written):
                hint = "; install Cython" if file.with_suffix(".pyx").exists() else ""
                reasons.append(f"there is no {path}{hint}")
        self._notes += [f"the extension {extension['name']}: {why}" for why in reasons[:1]]
        return not reasons

    def read(self, extension: Extension) -> Lists:
        sources = [self.path(p) for p in extension["sources"] if p.endswith(SOURCE_SUFFIXES)]
        has_kernels = any(path.endswith(".cu") for path in sources)
        undefined = [f"-U{name}" for name in extension["undef_macros"]]
        include_dirs = list(extension["include_dirs"])
        cxx = self._flags([*undefined, *extension["cxx"]], include_dirs)
        cuda = self._flags([*undefined, *extension["nvcc"]] if has_kernels else [], include_dirs)
        folders = self._folders(include_dirs, "CPPFLAGS")
        if extension["uses_ninja"] and self._takes_c_for_cxx(sources, folders):
            cxx.append("-xc++")
        defines = [n if v is None else f"{n}={v}" for n, v in extension["define_macros"]]
        return {
            "sources": sources,
            "include-dirs": folders,
            "defines": [item for item in defines if not options.PROVIDED.fullmatch(f"-D{item}")],
            "cxx-flags": cxx,
            "cuda-flags": cuda,
            "link-flags": self._link_flags(extension, has_openmp="-fopenmp" in cxx),
        }

    def _flags(self, words: list[str], include_dirs: list[str]) -> list[str]:
        """Folders move to `include_dirs`, because compilers do not run in the project's."""
        kept = []
        for option in options.paired(words):
            if folder := options.FOLDER.fullmatch(" ".join(option)):
                include_dirs.append(folder[1])
            elif option[0] == "-include" and (self.root / option[-1]).is_file():
                include_dirs.append(".")
                kept += ["-include", self.path(option[-1])]
            else:
                kept += options.kept(option, self._torch.cxx_standard, self._notes)
        return kept

    def _takes_c_for_cxx(self, sources: list[str], folders: list[str]) -> bool:
        """torch's ninja build compiles `.c` as C++, so C++ calls it without `extern "C"`."""
        callers = [self.root / path for path in sources if not path.endswith(".c")]
        if len(callers) in (0, len(sources)):
            return False
        near = {self.root / folder for folder in (*folders, *map(os.path.dirname, sources))}
        headers = [f / name for f in near for name in walk(f) if _HEADER.fullmatch(name)]
        texts = (file.read_bytes() for file in (*callers, *headers) if file.is_file())
        return not any(map(_C_LINKAGE.search, texts))

    def _link_flags(self, extension: Extension, *, has_openmp: bool) -> list[str]:
        words = [
            *extension["extra_objects"],
            *(f"-L{folder}" for folder in extension["library_dirs"]),
            *(f"-Wl,-rpath,{folder}" for folder in extension["runtime_library_dirs"]),
            *(f"-l{name}" for name in dict.fromkeys(extension["libraries"])),
            *(
                word
                for word in extension["extra_link_args"]
                if word != "-fopenmp" or not has_openmp
            ),
        ]
        for path in extension["extra_objects"]:
            if not path.startswith("-") and not (self.root / path).exists():
                self._notes.append(f"the code that makes {path}: it must exist before a build")
        flags = []
        for option in options.paired(words):
            word = "".join(option)
            if word.startswith("-L"):
                flags += [f"-L{folder}" for folder in self._folders([word[2:]], "LDFLAGS")]
            elif word.startswith("-Wl,"):
                flags += self._for_linker(word, os.path.dirname(extension["file"]))
            elif word.startswith("-l") and PROVIDED_LIBRARIES.fullmatch(word[2:]):
                continue
            elif self._torch.folder not in word:
                flags += [self.path(w) if self._is_file(w) else w for w in option]
        return flags

    def _for_linker(self, word: str, library_folder: str) -> list[str]:
        """The linker runs elsewhere, and opforge resolves only a path that is a whole word."""
        if search := re.fullmatch(r"-Wl,(?:--?rpath[,=]|-R,?)([^,]+)", word):
            folders = [self._at_run_time(item, library_folder) for item in search[1].split(":")]
            return [f"-Wl,-rpath,{folder}" for folder in folders if folder]
        parts = word.split(",")[1:]
        if not any(self._is_file(part.rpartition("=")[2]) for part in parts):
            return [] if self._torch.folder in word else [word]
        pieces = [piece for part in parts for piece in part.split("=", 1)]
        return [w for p in pieces for w in ("-Xlinker", self.path(p) if self._is_file(p) else p)]

    def _at_run_time(self, folder: str, library_folder: str) -> str | None:
        if folder.startswith("$"):
            return folder
        whole = Path(os.path.normpath(self.root / folder))
        if self._is_provided(whole) or _IN_A_PACKAGE.fullmatch(str(whole)):
            return None
        if (shipped := self._shipped_folders.get(str(whole))) is not None:
            return self._platform.run_path(library_folder, shipped)
        return None if self._is_this_machines(whole, "LDFLAGS") else str(whole)

    def _is_this_machines(self, path: Path, variable: str) -> bool:
        """Whether it lies outside the project, and setup.py has looked it up and not written it."""
        if self._is_own(path) or _IN_A_PACKAGE.fullmatch(str(path)):
            return False
        if self.mentions(re.escape("/".join(path.parts[1:3]))):
            return False
        self._notes.append(f"how setup.py finds {path}: name it in {variable} when you build")
        return True

    def _is_own(self, path: Path) -> bool:
        is_near = path.is_relative_to(self.root.parent) and self.root.parent != Path("/")
        return is_near or path.is_relative_to(self.root)

    def _is_file(self, word: str) -> bool:
        return not word.startswith("-") and os.path.isfile(self.root / word)

    def _is_provided(self, folder: Path) -> bool:
        is_below = any(map(folder.is_relative_to, self._provided))
        return is_below or bool(_PROVIDED_FOLDERS.fullmatch(str(folder)))

    def is_needed(self, folder: Path) -> bool:
        headers = (file for file in self._written if _HEADER.fullmatch(file.name))
        exists = folder.is_dir() or any(file.is_relative_to(folder) for file in headers)
        return exists and not self._is_provided(folder)

    def _folders(self, folders: list[str], variable: str) -> list[str]:
        """`variable` is the one through which a user can add a folder."""

        needed = [folder for folder in folders if self.is_needed(self.root / folder)]
        needed = [f for f in needed if not self._is_this_machines(self.root / f, variable)]
        return list(dict.fromkeys(map(self.path, needed)))

    def path(self, path: str) -> str:
        """As pyproject.toml is to spell it."""
        whole = Path(os.path.normpath(self.root / path))
        if in_package := _IN_A_PACKAGE.fullmatch(str(whole)):
            site, name, below = in_package.groups("")
            self.packages[name] = f"{site}/{name}"
            return f"{{{name}}}{below}"
        if os.path.isabs(path) and not self._is_own(whole):
            self._notes.append(f"how setup.py finds {whole}: that path is now written out")
            return str(whole)
        relative = os.path.relpath(whole, self.root)
        if not whole.is_relative_to(self.root):
            self._notes.append(f"an sdist: it cannot hold {relative}, which is outside the project")
        return relative
