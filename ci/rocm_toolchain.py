"""Makes a ROCm toolchain from Debian's packages, and prints the folder to use as ROCM_HOME.

It needs mmdebstrap and perl, but no GPU and no container, and works on an older distribution too.
The ROCm tests run it. The toolchain takes 0.9 GB of the user's cache.
"""

import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "build_tools"))

from opforge.base import files, process
from opforge.base.context import Context, Environ
from opforge.base.errors import ConfigError, OpforgeError
from opforge.compile import programs
from opforge.release import cache

SUITE, PACKAGES = "trixie", "hipcc,librocthrust-dev"
SCRIPTS = ("hipcc", "hipcc.pl", "hipvars.pm", "rocm_agent_enumerator")
PROGRAMS = ("clang", "clang-offload-bundler", "lld", "llvm-readobj")


def fetch(tree: Path, environ: Environ) -> None:
    if not process.which("mmdebstrap", environ):
        raise ConfigError("mmdebstrap was not found", fix="apt-get install mmdebstrap")
    tree.parent.mkdir(exist_ok=True)
    process.capture(
        ["mmdebstrap", "--variant=extract", f"--include={PACKAGES}", SUITE, tree],
        failure=f"mmdebstrap could not fetch hipcc from Debian {SUITE}",
        env=environ,
    )


def arrange(tree: Path, home: Path, environ: Environ) -> None:
    """Like /opt/rocm. The tree's other headers and libraries stay hidden from the compiler."""
    (libraries,) = tree.glob("usr/lib/*-linux-gnu")
    (llvm,) = tree.glob("usr/lib/llvm-*")
    (loader,) = libraries.glob("ld-linux*")

    def patch(*arguments: str | Path) -> None:
        command: process.Command = [programs.find("patchelf", environ), *arguments]
        process.capture(command, failure="patchelf failed", env=environ)

    for name in PROGRAMS:  # they need the C library of their own tree
        paths = ["--set-interpreter", str(loader), "--force-rpath", "--set-rpath", str(libraries)]
        patch(*paths, llvm / "bin" / name)
    for name in ("libLLVM*", "libclang-cpp*"):  # a path of their own would hide the programs'
        patch("--remove-rpath", *{file.resolve() for file in libraries.glob(name)})
    for name in SCRIPTS:
        files.copy(tree / "usr/bin" / name, home / "bin" / name)
    links = {
        f"bin/clang++-{llvm.name.removeprefix('llvm-')}": llvm / "bin/clang++",
        "amdgcn": next(llvm.glob("lib/clang/*/amdgcn")),  # clang looks here if ROCM_PATH is set
        "bin/llvm-readelf": llvm / "bin/llvm-readelf",
        "lib/libamdhip64.so": libraries / "libamdhip64.so",
        "share/hip": tree / "usr/share/hip",
        **{f"include/{name}": tree / "usr/include" / name for name in ("hip", "rocprim", "thrust")},
    }
    for name, target in links.items():
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).symlink_to(target)
    # So does HIP's runtime, and with it any program that loads a library built here.
    start = shlex.join([str(loader), "--library-path", str(libraries)])
    files.write_if_changed(home / "bin/with-runtime", f'#!/bin/sh\nexec {start} "$@"\n')
    (home / "bin/with-runtime").chmod(0o755)


def main() -> int:
    with redirect_stdout(sys.stderr):  # only the folder's name goes to standard output
        context = Context.of_this_process()

    def make(home: Path) -> None:
        fetch(home / "debian", context.environ)
        arrange(home / "debian", home, context.environ)

    try:
        print(cache.folder("rocm", files.sha256(__file__), make, context))
    except OpforgeError as problem:
        context.log.error(str(problem))
        return problem.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main())
