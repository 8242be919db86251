"""A builder image made from Debian and conda-forge packages, for where none can be pulled.

Debian's libraries are too new for manylinux_2_28, so nothing links against them: the compiler is
conda-forge's, with a glibc 2.28 sysroot and the C++ runtime of gcc 8.
"""

import platform
import re
import shutil
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path

from opforge.base import files, log, process
from opforge.base.errors import ConfigError
from opforge.release import cache, conda
from opforge.release.builders.engine import Engine

_PATH = "/usr/local/bin:/usr/bin:/bin"
_DEBIAN = ("bookworm", "--variant=essential", "--include=libstdc++6")
_OLD_RUNTIME = ("libstdcxx-ng=8.5.0", "libgcc-ng=8.5.0")
_TOOLS = ("auditwheel=6.6", "patchelf=0.17.2", "uv=0.12")
_BINUTILS = ("ar", "as", "ld", "nm", "objcopy", "objdump", "ranlib", "readelf", "strip")
_COMPILERS = ("cc", "c++", "gcc", "g++", "gcc-ar", "gcc-nm", "gcc-ranlib")


def name(pythons: Sequence[str]) -> str:
    """Differs whenever the recipe, which is this file, does."""
    recipe = files.fingerprint(files.sha256(__file__), sorted(pythons), platform.machine())
    return f"localhost/opforge-builder:{recipe}"


def ensure(engine: Engine, pythons: Sequence[str]) -> str:
    image = name(pythons)
    with files.locked(cache.root() / ".image.lock", "another release to make the builder image"):
        if not engine.has(image):
            _require_programs()
            with log.step(f"Making {image}"), tempfile.TemporaryDirectory() as scratch:
                engine.load(_filesystem(Path(scratch), pythons), image, _PATH)
    return image


def _require_programs() -> None:
    if missing := [name for name in ("mmdebstrap", "micromamba") if not shutil.which(name)]:
        raise ConfigError(
            f"the local builder image needs {' and '.join(missing)} on PATH",
            fix="mmdebstrap is a Debian and Ubuntu package; micromamba is on conda-forge",
        )


def _filesystem(scratch: Path, pythons: Sequence[str]) -> Path:
    archive, overlay = scratch / "image.tar", scratch / "overlay"
    log.progress("Debian base system")
    process.capture(["mmdebstrap", *_DEBIAN, archive], failure="mmdebstrap failed")
    (overlay / "usr/local/bin").mkdir(parents=True)
    _add_compiler(overlay)
    _add_pythons(overlay, pythons)
    with tarfile.open(archive, "a") as tar:
        for path in [*overlay.glob("opt/*"), *overlay.glob("usr/local/bin/*")]:
            tar.add(path, path.relative_to(overlay), filter=_owned_by_root)
    return archive


def _add_compiler(overlay: Path) -> None:
    machine = platform.machine()
    subdir = "linux-64" if machine == "x86_64" else f"linux-{machine}"
    gcc = _install(overlay, "opt/gcc", [f"gxx_impl_{subdir}=12.4", f"sysroot_{subdir}=2.28"])
    _install(overlay, "opt/gcc8", _OLD_RUNTIME, "--no-deps")
    triple = f"{machine}-conda-linux-gnu"
    for program in _COMPILERS + _BINUTILS:
        (overlay / "usr/local/bin" / program).symlink_to(f"/opt/gcc/bin/{triple}-{program}")

    # As in the manylinux images: what gcc 8's shared runtime lacks is linked in statically.
    (private,) = (gcc / "lib/gcc" / triple).iterdir()
    files.write_if_changed(
        private / "libstdc++.so", "INPUT(/opt/gcc8/lib/libstdc++.so.6 -l:libstdc++.a)\n"
    )
    files.write_if_changed(private / "libgcc_s.so", "GROUP(/opt/gcc8/lib/libgcc_s.so.1 -lgcc)\n")
    for archive in (private / "libstdc++.a", private / "libgcc.a"):
        with files.replacing(archive) as smaller:  # or their debug information fills the wheel
            command = [f"{gcc}/bin/{triple}-objcopy", "--strip-debug", str(archive), str(smaller)]
            process.capture(command, failure=f"cannot strip {archive.name}")
    # conda's gcc writes its own folder into each library as an absolute RPATH.
    specs = re.sub(r"-rpath /opt/gcc/lib\b", "", (private / "specs").read_text())
    files.write_if_changed(private / "specs", specs + "*link:\n+ --exclude-libs=libstdc++.a\n\n")


def _add_pythons(overlay: Path, pythons: Sequence[str]) -> None:
    for version in pythons:
        tag = f"cp{version.replace('.', '')}"
        _install(overlay, f"opt/python/{tag}-{tag}", [f"python={version}", "pip", "python-build"])
    _install(overlay, "opt/tools", [f"python={pythons[0]}", *_TOOLS])
    for program in ("auditwheel", "patchelf", "uv"):
        (overlay / "usr/local/bin" / program).symlink_to(f"/opt/tools/bin/{program}")
    # cibuildwheel runs its own snippets from this path, and any Python will do for them.
    (overlay / "opt/python/cp39-cp39").symlink_to("/opt/tools")


def _install(overlay: Path, prefix: str, packages: Sequence[str], *options: str) -> Path:
    log.progress(", ".join(packages))
    conda.create("micromamba", overlay / prefix, packages, f"--relocate-prefix=/{prefix}", *options)
    return overlay / prefix


def _owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = "root"
    return member
