"""A builder image made from Debian and conda-forge packages, for where none can be pulled.

Debian's libraries are too new for manylinux, so nothing links against them: the compiler is
conda-forge's, with a sysroot of manylinux's glibc and the C++ runtime of gcc 8.
"""

import re
import tarfile
from collections.abc import Sequence
from pathlib import Path

from opforge.base import defaults, files, process
from opforge.base.context import Context, Environ
from opforge.base.errors import ConfigError
from opforge.base.locks import locked
from opforge.base.versions import python_tag
from opforge.release import cache
from opforge.release.builders.engine import Engine
from opforge.toolchain import downloads, platforms
from opforge.toolchain.platforms.linux import GLIBC

_PATH = "/usr/local/bin:/usr/bin:/bin"
_VERSIONS = defaults.table("local-image")
_BINUTILS = ("ar", "as", "ld", "nm", "objcopy", "objdump", "ranlib", "readelf", "strip")
_COMPILERS = ("cc", "c++", "gcc", "g++", "gcc-ar", "gcc-nm", "gcc-ranlib")


def name(pythons: Sequence[str]) -> str:
    """The image's name, which changes with this file and with its pinned versions."""
    machine = platforms.host().machine
    recipe = files.fingerprint(files.sha256(__file__), _VERSIONS, GLIBC, sorted(pythons), machine)
    return f"localhost/opforge-builder:{recipe}"


def ensure(engine: Engine, pythons: Sequence[str], context: Context) -> str:
    image, lock = name(pythons), cache.root(context) / ".image.lock"
    with locked(lock, "another release to make the builder image", context.log):
        if not engine.has(image):
            _require_programs(context.environ)
            with context.log.step(f"Making {image}"), files.scratch_folder() as scratch:
                engine.load(_filesystem(scratch, pythons, context), image, _PATH)
    return image


def _require_programs(environ: Environ) -> None:
    if missing := [
        name for name in ("mmdebstrap", "micromamba") if not process.which(name, environ)
    ]:
        raise ConfigError(
            f"the local builder image needs {' and '.join(missing)} on PATH",
            fix="mmdebstrap is a Debian and Ubuntu package; micromamba is on conda-forge",
        )


def _filesystem(scratch: Path, pythons: Sequence[str], context: Context) -> Path:
    archive, overlay = scratch / "image.tar", scratch / "overlay"
    context.log.progress("Debian base system")
    debian = [_VERSIONS["debian"], "--variant=essential", "--include=libstdc++6"]
    process.capture(
        ["mmdebstrap", *debian, archive], failure="mmdebstrap failed", env=context.environ
    )
    (overlay / "usr/local/bin").mkdir(parents=True)
    _add_compiler(overlay, context)
    _add_pythons(overlay, pythons, context)
    with tarfile.open(archive, "a") as tar:
        for path in [*overlay.glob("opt/*"), *overlay.glob("usr/local/bin/*")]:
            tar.add(path, path.relative_to(overlay), filter=_owned_by_root)
    return archive


def _add_compiler(overlay: Path, context: Context) -> None:
    host = platforms.host()
    packages = [
        f"gxx_impl_{host.conda_name}={_VERSIONS['gcc']}",
        f"sysroot_{host.conda_name}={GLIBC}",
    ]
    gcc = _install(overlay, "opt/gcc", packages, context)
    _install(overlay, "opt/gcc8", _VERSIONS["runtime"], context, "--no-deps")
    triple = f"{host.machine}-conda-linux-gnu"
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
            process.capture(command, failure=f"cannot strip {archive.name}", env=context.environ)
    # conda's gcc writes its own folder into each library as an absolute RPATH.
    specs = re.sub(r"-rpath /opt/gcc/lib\b", "", (private / "specs").read_text())
    files.write_if_changed(private / "specs", specs + "*link:\n+ --exclude-libs=libstdc++.a\n\n")


def _add_pythons(overlay: Path, pythons: Sequence[str], context: Context) -> None:
    for version in pythons:
        tag = python_tag(version)
        _install(
            overlay,
            f"opt/python/{tag}-{tag}",
            [f"python={version}", "pip", "python-build"],
            context,
        )
    _install(overlay, "opt/tools", [f"python={pythons[0]}", *_VERSIONS["tools"]], context)
    for program in ("auditwheel", "patchelf", "uv"):
        (overlay / "usr/local/bin" / program).symlink_to(f"/opt/tools/bin/{program}")
    # cibuildwheel runs its own snippets from this path, and any Python will do for them.
    (overlay / "opt/python/cp39-cp39").symlink_to("/opt/tools")


def _install(
    overlay: Path, prefix: str, packages: Sequence[str], context: Context, *options: str
) -> Path:
    context.log.progress(", ".join(packages))
    options += (f"--relocate-prefix=/{prefix}",)
    downloads.install_from_conda(
        prefix, overlay / prefix, packages, context.environ, *options, program="micromamba"
    )
    return overlay / prefix


def _owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = "root"
    return member
