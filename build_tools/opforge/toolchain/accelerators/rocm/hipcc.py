"""Finds hipcc, asks what it supports, and tries it."""

import glob
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from opforge.base import files, process
from opforge.base.context import Environ
from opforge.base.errors import ConfigError
from opforge.inputs.probe_cache import Findings, ProbeCache
from opforge.toolchain.compiler import Compiler

# Left to itself, hipcc may run nvcc if that is installed too.
FOR_AMD = {"HIP_PLATFORM": "amd"}

_READ_BY_HIPCC = re.compile(r"(ROCM|DEVICE_LIB|HIP|HIP_\w+)_PATH|HIPCC_COMPILE_\w+")
_GPUS = "/sys/class/kfd/kfd/topology/nodes/*/properties"


def inspect(path: str, cxx: Compiler, environ: Environ, cache: ProbeCache) -> dict[str, Any]:
    """The fields of a `Toolkit` that only hipcc can tell."""
    settings = sorted(item for item in environ.items() if _READ_BY_HIPCC.fullmatch(item[0]))
    key = ("hipcc", path, cxx.identity, settings)
    return cache.get(key, lambda: _describe(path, cxx, {**environ, **FOR_AMD}, settings))


def local_gpus() -> list[str]:
    """The kernel's driver lists them, with numbers such as 90010 for gfx90a."""
    found = []
    for file in sorted(glob.glob(_GPUS)):
        with suppress(OSError):  # a container may be denied some
            if match := re.search(r"gfx_target_version ([1-9]\d*)", Path(file).read_text()):
                number = int(match[1])
                found.append(f"gfx{number // 10000}{number // 100 % 100:x}{number % 100:x}")
    return found


def _describe(path: str, cxx: Compiler, environ: Environ, settings: object) -> Findings:
    # Without an architecture, hipcc would start a search for GPUs.
    call = [path, "--offload-arch=gfx906"]
    list_cpus = ["-c", "--target=amdgcn-amd-amdhsa", "-nogpulib", "--print-supported-cpus"]
    listing = process.attempt([*call, *list_cpus], env=environ)
    names = re.findall(r"(?m)^\s*(gfx[\w-]+)$", listing.stdout + listing.stderr)
    if not names:
        raise _does_not_work(path, listing.stderr)
    preprocess = ["-v", "-E", "-dD", "-include", "hip/hip_version.h", "-x", "hip", os.devnull]
    host_options = _options_for_library_of(cxx, environ)
    trial = process.attempt([*call, *host_options, *preprocess], env=environ)
    header = re.search(r'(?m)^# 1 "(.+)/include/hip/hip_version\.h"', trial.stdout)
    release = re.findall(r"(?m)^#define HIP_VERSION_(?:MAJOR|MINOR) (\d+)", trial.stdout)
    if trial.returncode != 0 or header is None or not release:
        raise _does_not_work(path, trial.stderr)
    folder = os.path.realpath(header[1])
    places = (f"{glob.escape(folder)}/{name}/libamdhip64.so*" for name in ("lib*", "lib/*-linux-*"))
    runtimes = sorted(file for place in places for file in glob.glob(place))
    if not runtimes:
        raise ConfigError(
            f"{folder} has HIP's headers, but no libamdhip64.so",
            fix="install HIP's runtime there, set ROCM_HOME to another ROCm, or set USE_ROCM=0",
        )
    behind = re.findall(r'(?m)^ "([^"]+)" -cc1|-mlink-builtin-bitcode "?([^\s"]+)', trial.stderr)
    parts = [path, f"{folder}/include/hip/hip_version.h", *sorted({a or b for a, b in behind})]
    parts = [part for part in parts if os.path.isfile(part)]
    answer = {
        "folder": folder,
        "library_folders": [os.path.dirname(runtimes[0])],
        "version": ".".join(release[:2]),
        "identity": files.fingerprint(settings, [*map(files.sha256, parts)]),
        "architectures": names,
        "host_options": host_options,
    }
    return Findings(answer, [*parts, runtimes[0]])


def _options_for_library_of(cxx: Compiler, environ: Environ) -> list[str]:
    """Options that make hipcc use this compiler's C++ library, and not the newest GCC's."""
    found = process.attempt([*cxx.command, "-print-file-name=crtbeginS.o"], env=environ).stdout
    folder = os.path.dirname(found.strip())
    return [f"--gcc-install-dir={os.path.realpath(folder)}"] if "/gcc/" in folder else []


def _does_not_work(path: str, output: str) -> ConfigError:
    lines = output.strip().splitlines()
    complaints = [line for line in lines if re.search("error:|No such file", line)] or lines[-1:]
    return ConfigError(
        f"{path} does not work as hipcc",
        *[*dict.fromkeys(complaints)][:3],
        fix="complete that installation, set ROCM_HOME to another ROCm, or set USE_ROCM=0",
    )
