"""Turns setuptools' extensions into `[tool.opforge.libraries]`."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

from opforge.adopt.observe import Observation
from opforge.config.globs import SOURCE_SUFFIXES, walk
from opforge.probe.target import Target

Lists = dict[str, list[str]]
"""The lists of one library, by their keys in pyproject.toml."""

_PROVIDED_LIBRARIES = re.compile(r"c10(_cuda)?|torch(_cpu|_cuda|_python)?|cudart(_static)?")
_PROVIDED_FOLDERS = re.compile(r"/usr/local/cuda[^/]*(/.*)?|/.*-packages/pybind11/include")
_PROVIDED_FLAGS = re.compile(
    r"-O3|-fPIC|-DNDEBUG|--expt-relaxed-constexpr|-D_GLIBCXX_USE_CXX11_ABI=\d|--?std=c\+\+(1.|20)"
    r"|-D__CUDA_NO_(HALF_OPERATORS|HALF_CONVERSIONS|HALF2_OPERATORS|BFLOAT16_CONVERSIONS)__"
)
_DROPPED_FLAGS = {
    r"(-gencode|--generate-code|-arch|--gpu-architecture|-code|--gpu-code)\b.*": (
        "the GPU architectures in nvcc's flags: set TORCH_CUDA_ARCH_LIST if the default is wrong"
    ),
    r"(-ccbin|--compiler-bindir)\b.*": "-ccbin: nvcc uses the C++ compiler, or CUDAHOSTCXX",
    r".*-m(arch|cpu)=native": (
        "-march=native: its wheels crash on other processors; for your own build set CXXFLAGS"
    ),
    r"(-rdc|--relocatable-device-code|-dc|-dlto)\b.*": "relocatable device code (-rdc, dlink)",
}
_TAKES_A_VALUE = re.compile(
    r"-(I|L|isystem|include|gencode|arch|code|ccbin|Xcompiler|Xptxas|Xlinker)"
    r"|--(generate-code|gpu-architecture|gpu-code|compiler-bindir|compiler-options)"
)
_FEWEST_FILES_FOR_A_PATTERN = 3


def convert(root: Path, seen: Observation, target: Target, notes: list[str]) -> dict[str, Any]:
    """The keys `common` and `libraries`."""
    reader = _Reader(root, target, notes)
    with_cuda = {item["name"]: item for item in seen.cuda.extensions} if seen.cuda else {}
    without = {name: item for name, item in with_cuda.items() if "cudart" not in item["libraries"]}
    if seen.cpu:
        without = {item["name"]: item for item in seen.cpu.extensions}
    libraries = {}
    for name in sorted(without | with_cuda):
        cpu, cuda = without.get(name), with_cuda.get(name)
        extension = (without | with_cuda)[name]
        if not reader.can_build(extension):
            continue
        table: dict[str, Any] = {}
        if seen.cuda and not (cpu and cuda):
            table["when"] = "USE_CUDA" if cuda else "NO_CUDA"
        table["python-module"] = _module_kind(extension["file"])
        table |= (
            _either(reader.read(cpu), reader.read(cuda)) if cpu and cuda else reader.read(extension)
        )
        libraries[name.replace("/", ".")] = table
    if not any("cudart" in item["libraries"] for item in with_cuda.values()):
        _note_unused_kernels(root, seen, notes)
    common = _take_shared(list(libraries.values())) if len(libraries) > 1 else {}
    return {"common": _tidy(root, common), "libraries": _tidy(root, libraries)}


def _note_unused_kernels(root: Path, seen: Observation, notes: list[str]) -> None:
    if seen.cuda and any(name.endswith(".cu") for name in walk(root)):
        notes.append(
            "the .cu files: setup.py built none, even with CUDA; does a variable ask for them?"
        )


def _module_kind(file: str) -> bool | str:
    tag = os.path.basename(file).removesuffix(".so").partition(".")[2]
    return {"": "untagged", "abi3": "abi3"}.get(tag, True)


def _either(cpu: Lists, cuda: Lists) -> dict[str, Any]:
    """One library that setup.py builds in two ways. A build without CUDA ignores nvcc's part."""
    shared = _take_shared([cpu, cuda])
    shared["sources"] = [p for p in cuda["sources"] if p in cpu["sources"] or p.endswith(".cu")]
    shared["cuda-flags"] += cuda["cuda-flags"]
    for own in (cpu, cuda):
        own["sources"] = [path for path in own["sources"] if path not in shared["sources"]]
        own["cuda-flags"] = []
    return shared | {"add-when": {"USE_CUDA": cuda, "NO_CUDA": cpu}}


def _take_shared(tables: Sequence[dict[str, Any]]) -> Lists:
    """Move out the defines that all have, and what all the other lists of a key begin with."""
    defines = [item for item in tables[0]["defines"] if all(item in t["defines"] for t in tables)]
    for table in tables:
        table["defines"] = [item for item in table["defines"] if item not in defines]
    shared: Lists = {"sources": [], "defines": defines}
    for key in ("include-dirs", "cxx-flags", "cuda-flags", "link-flags"):
        columns = zip(*(table[key] for table in tables), strict=False)
        shared[key] = [item[0] for item in takewhile(lambda item: len(set(item)) == 1, columns)]
        for table in tables:
            table[key] = table[key][len(shared[key]) :]
    return shared


def _tidy(root: Path, table: dict[str, Any]) -> dict[str, Any]:
    tidied = {}
    for key, value in table.items():
        if isinstance(value, dict):
            value = _tidy(root, value)
        elif key == "sources":
            value = _as_patterns(root, value)
        if value:
            tidied[key] = value
    return tidied


def _as_patterns(root: Path, sources: list[str]) -> list[str]:
    groups = defaultdict(list)
    for path in map(Path, sorted(set(sources))):
        groups[str(Path(glob.escape(str(path.parent)), f"*{path.suffix}"))].append(str(path))
    written = []
    for pattern, paths in groups.items():
        is_whole = sorted(glob.glob(pattern, root_dir=root)) == sorted(paths)
        written += [pattern] if is_whole and len(paths) >= _FEWEST_FILES_FOR_A_PATTERN else paths
    return sorted(written)


class _Reader:
    def __init__(self, root: Path, target: Target, notes: list[str]) -> None:
        self._root, self._notes = root, notes
        self._torch = target.torch.folder
        self._provided = [self._torch, target.python.include]

    def can_build(self, extension: dict[str, Any]) -> bool:
        others = [p for p in extension["sources"] if not re.search(r"\.(h\w*|cuh)$", p)]
        foreign = [path for path in others if not path.endswith(SOURCE_SUFFIXES)]
        if foreign or not others:
            reason = f"opforge cannot compile {foreign[0]}" if foreign else "it lists no sources"
            self._notes.append(f"the extension {extension['name']}: {reason}")
        return bool(others) and not foreign

    def read(self, extension: dict[str, Any]) -> Lists:
        sources = [self._path(p) for p in extension["sources"] if p.endswith(SOURCE_SUFFIXES)]
        has_kernels = any(path.endswith(".cu") for path in sources)
        undefined = [f"-U{name}" for name in extension["undef_macros"]]
        include_dirs = list(extension["include_dirs"])
        cxx = self._flags([*undefined, *extension["cxx"]], include_dirs)
        nvcc = [*undefined, *extension["nvcc"]] if has_kernels else []
        cuda = self._flags(nvcc, include_dirs)
        defines = [n if v is None else f"{n}={v}" for n, v in extension["define_macros"]]
        return {
            "sources": sources,
            "include-dirs": self._folders(include_dirs),
            "defines": [item for item in defines if not _PROVIDED_FLAGS.fullmatch(f"-D{item}")],
            "cxx-flags": cxx,
            "cuda-flags": cuda,
            "link-flags": self._link_flags(extension),
        }

    def _flags(self, words: list[str], include_dirs: list[str]) -> list[str]:
        """Folders move to `include_dirs`, because compilers do not run in the project's."""
        kept = []
        for option in _options(words):
            text = " ".join(option)
            reasons = [why for form, why in _DROPPED_FLAGS.items() if re.fullmatch(form, text)]
            self._notes += reasons
            if folder := re.fullmatch(r"-(?:I|isystem) ?(.+)", text):
                include_dirs.append(folder[1])
            elif option[0] == "-include" and (self._root / option[-1]).is_file():
                include_dirs.append(".")
                kept += ["-include", self._path(option[-1])]
            elif not reasons and not _PROVIDED_FLAGS.fullmatch(text):
                kept += option
        return kept

    def _link_flags(self, extension: dict[str, Any]) -> list[str]:
        written = [word.replace(f"{self._root}/", "") for word in extension["extra_link_args"]]
        names = [name for name in extension["libraries"] if not _PROVIDED_LIBRARIES.fullmatch(name)]
        return [
            *map(self._path, extension["extra_objects"]),
            *(f"-L{folder}" for folder in self._folders(extension["library_dirs"])),
            *(f"-Wl,-rpath,{folder}" for folder in extension["runtime_library_dirs"]),
            *(f"-l{name}" for name in dict.fromkeys(names)),
            *(word for word in written if word != "-fopenmp" and self._torch not in word),
        ]

    def _folders(self, folders: list[str]) -> list[str]:
        def is_needed(folder: Path) -> bool:
            is_provided = any(map(folder.is_relative_to, self._provided))
            return folder.is_dir() and not (is_provided or _PROVIDED_FOLDERS.fullmatch(str(folder)))

        needed = [folder for folder in folders if is_needed(self._root / folder)]
        return list(dict.fromkeys(map(self._path, needed)))

    def _path(self, path: str) -> str:
        whole = Path(os.path.normpath(self._root / path))
        is_near = whole.is_relative_to(self._root.parent) and self._root.parent != Path("/")
        is_own = is_near or whole.is_relative_to(self._root) or not os.path.isabs(path)
        if is_own and "-packages/" not in str(whole):
            return os.path.relpath(whole, self._root)
        self._notes.append(f"how setup.py finds {whole}: that path is now written out")
        return str(whole)


def _options(words: list[str]) -> Iterator[list[str]]:
    """Each option with its value. setup.py files often put both in one string."""
    pairs = (word.split() if re.fullmatch(r"-[\w-]+ \S+", word) else [word] for word in words)
    remaining = filter(None, chain.from_iterable(pairs))
    for word in remaining:
        yield [word, next(remaining, "")] if _TAKES_A_VALUE.fullmatch(word) else [word]
