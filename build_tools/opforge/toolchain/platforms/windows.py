"""Windows on x86-64. MinGW-w64's GCC builds for it, and wine runs the result."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import ClassVar

from opforge.base import process
from opforge.base.context import Context
from opforge.base.errors import ConfigError
from opforge.base.versions import release_of
from opforge.binary.model import WINDOWS
from opforge.toolchain.platforms.interface import Emulation, Platform, PythonLayout

# Debian's default has Windows' own threads, with which older GCCs lack std::thread.
_COMPILERS = ("x86_64-w64-mingw32-g++-posix", "x86_64-w64-mingw32-g++")
# wine's own ucrtbase lacks what numpy calls, and its others corrupt the heap beside Microsoft's.
_RUNTIME = ("ucrtbase", "vcruntime140", "vcruntime140_1", "msvcp140", "msvcp140_atomic_wait")
_FILES = Path(__file__).with_name("windows_build")

NEVER_BUNDLED = {
    "torch": (
        *("c10.dll", "c10_*.dll", "torch.dll", "torch_cpu.dll", "torch_cu??.dll"),
        *("torch_global_deps.dll", "torch_python.dll"),
    ),
    "an OpenMP runtime": ("libiomp5md.dll",),
}
# What Windows, Python, or the Visual C++ runtime that torch needs has already.
_PROVIDED = (
    *("api-ms-win-*", "ucrtbase", "msvcrt", "msvcp140*", "vcruntime140*", "vcomp140", "python3*"),
    *("advapi32", "bcrypt", "crypt32", "dbghelp", "gdi32", "iphlpapi", "kernel32", "ntdll"),
    *("ole32", "oleaut32", "psapi", "rpcrt4", "secur32", "shell32", "shlwapi", "user32"),
    *("userenv", "version", "winmm", "ws2_32", "wsock32", "shm", "uv"),
    # The driver, and the libraries that come with a torch for GPUs.
    *("nv*64_*", "nvjitlink_*", "nvml", "nvcu*", "cu*64_*"),
)
_IMPOSSIBLE_NAME = re.compile(
    r'(?i)[<>:"|?*\\]|(^|/)(con|prn|aux|nul|com[1-9]|lpt[1-9])($|[./])|[. ]($|/)'
)


def impossible_names(paths: Collection[str]) -> list[str]:
    counts = Counter(map(str.lower, paths))
    return sorted(p for p in paths if _IMPOSSIBLE_NAME.search(p) or counts[p.lower()] > 1)


def is_provided(name: str) -> bool:
    """Whether a library may need this DLL and leave it to torch, Python or Windows."""
    known = [f"{stem}.dll" for stem in _PROVIDED] + [*sum(NEVER_BUNDLED.values(), ())]
    return any(fnmatchcase(name.lower(), pattern) for pattern in known)


class Windows(Platform):
    system = WINDOWS
    library_suffix = ".dll"
    abi3_module_suffix = untagged_module_suffix = ".pyd"
    build_files: ClassVar = {
        name: _FILES / name for name in ("platform.cmake", "exceptions.cpp", "heap.cpp")
    }
    torch_library = "torch_cpu.dll"
    has_run_paths = False
    emulator_package = "wine"
    wheel_tag = portable_tag = "win_amd64"
    installable_tags = (wheel_tag,)
    conda_name = "win-64"
    uv_name = "x86_64-pc-windows-msvc"
    emulator = "wine"

    def run_path(self, folder: str, other_folder: str) -> str:
        return ""

    def link_if_used(self, libraries: Iterable[str]) -> str:
        return ",".join(["-Wl", *(f"-l:{name}.dll" for name in libraries)])

    def python_link_options(self, include: str, version: str, *, abi3: bool) -> list[str]:
        name = "python3" if abi3 else "python{}{}".format(*release_of(version))
        return [f"-Wl,{Path(include).with_name(name)}.dll"]

    def is_named_by(self, triple: str) -> bool:
        return triple.startswith("x86_64-") and triple.endswith(("-mingw32", "-windows-gnu"))

    def cross_compiler(self, context: Context) -> str:
        if found := process.first_on_path(_COMPILERS, context.environ):
            return found
        raise ConfigError(
            f"no cross compiler for {self.name} was found",
            f"looked for: {', '.join(_COMPILERS)} on PATH",
            fix="install MinGW-w64 (on Debian: apt install g++-mingw-w64-x86-64-posix), "
            "or set CXX to its g++",
        )

    def claims(self, tag: str) -> bool:
        return tag == self.wheel_tag

    def python_layout(self, version: str) -> PythonLayout:
        return PythonLayout(
            interpreter="python.exe",
            include="include",
            module_suffix=f".cp{version.replace('.', '')}-{self.wheel_tag}.pyd",
            environment_interpreter="Scripts/python.exe",
            site_packages="Lib/site-packages",
        )

    def can_be_emulated_on(self, host: Platform) -> bool:
        return host.machine == self.machine  # wine leaves the instructions to the processor

    def emulation(self, python_prefix: Path) -> Emulation:
        folders = (python_prefix, python_prefix / "Library/bin")
        # These would ask questions, add menus to the desktop, or wait after a crash.
        unwanted = "mscoree,mshtml,winemenubuilder.exe,winedbg.exe"
        return Emulation(
            (self.emulator,),
            {
                "WINEPREFIX": str(python_prefix / "wine"),
                "WINEPATH": ";".join(map(self.emulated_path, folders)),
                "WINEDEBUG": "-all",
                "WINEDLLOVERRIDES": f"{unwanted}=d;{','.join(_RUNTIME)}=n,b",
                "KMP_AFFINITY": "disabled",  # torch's OpenMP runtime cannot read wine's processors
            },
            tuple(python_prefix / f"{name}.dll" for name in _RUNTIME),
        )

    def emulated_path(self, path: Path) -> str:
        return "Z:" + str(path).replace("/", "\\")
