"""Finds nvcc, asks what it supports, and tries it with the host compiler."""

import glob
import os
import re
from typing import Any

from opforge.base import defaults, files, process
from opforge.base.context import Environ
from opforge.base.errors import ConfigError
from opforge.base.versions import release_of
from opforge.inputs.probe_cache import Findings, ProbeCache
from opforge.toolchain.accelerators.cuda.architectures import ordered
from opforge.toolchain.accelerators.interface import HostCompilerError
from opforge.toolchain.compiler import Compiler

EXTRA_OPTION_VARIABLES = ("NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS")
HOST_VARIABLES = ("CUDAHOSTCXX", "NVCC_CCBIN")
OFFER = "or let opforge download one with --fetch-toolchain, "


def inspect(path: str, cxx: Compiler, environ: Environ, cache: ProbeCache) -> dict[str, Any]:
    """The fields of a `Toolkit` that only nvcc can tell."""
    chosen = next(filter(None, map(environ.get, HOST_VARIABLES)), None)
    host = (process.which(chosen, environ) or chosen) if chosen else cxx.command[0]
    extra_options = [environ.get(name) for name in EXTRA_OPTION_VARIABLES]
    key = ("nvcc", path, host, cxx.identity, extra_options)
    return cache.get(key, lambda: _describe(path, host, environ))


def local_gpus(environ: Environ, cache: ProbeCache) -> list[str]:
    program = process.which("nvidia-smi", environ)
    if program is None:
        return []

    def ask() -> Findings:
        command = [program, "--query-gpu=compute_cap", "--format=csv,noheader"]
        listed = process.attempt(command, env=environ).stdout
        return Findings({"archs": re.findall(r"^\d+\.\d$", listed, re.MULTILINE)}, [program])

    return list(cache.get(("gpus", glob.glob("/proc/driver/nvidia/gpus/*")), ask)["archs"])


def newest_gcc(version: str) -> int | None:
    limits: dict[str, int] = defaults.table("cuda")["newest-gcc"]
    reached = (gcc for first, gcc in limits.items() if release_of(first) <= release_of(version))
    return max(reached, default=None)


def _refusal(path: str, version: str, host: str, output: str, environ: Environ) -> ConfigError:
    """A setup.py obeys only CC and CXX, and those serve every other kind of project too."""
    complaints = re.findall(r"(?m)^(?!#).*(?:error|fatal).*", output)[:3]
    names = " and ".join(["CC", "CXX", *filter(environ.get, HOST_VARIABLES)])
    if not re.search(r"unsupported \w+ version", output):
        fix = f"set CUDA_HOME to a whole toolkit, {OFFER}or set USE_CUDA=0"
        return ConfigError(
            f"nvcc {version} ({path}) does not work with {host}", *complaints, fix=fix
        )
    error = HostCompilerError(
        f"nvcc {version} ({path}) does not work with the host compiler {host}",
        *complaints,
        fix=f"set {names} to GCC {newest_gcc(version) or 10} or older, {OFFER}or set USE_CUDA=0",
    )
    error.version = version
    return error


def _describe(path: str, host: str, environ: Environ) -> Findings:
    banner = process.attempt([path, "--version"], env=environ).stdout
    release = re.search(r"release (\d+\.\d+)", banner)
    if release is None:
        raise ConfigError(
            f"{path} does not work as nvcc", fix="set CUDA_HOME to a toolkit, or set USE_CUDA=0"
        )
    preprocess = [path, "-ccbin", host, "-E", "-x", "cu", os.devnull]
    trial = process.attempt([*preprocess, "-v"], env=environ)
    if trial.returncode != 0:
        raise _refusal(path, release[1], host, trial.stderr, environ)
    # Only --help lists the architectures with an `a` or `f` suffix.
    manual = process.attempt([path, "--help"], env=environ).stdout
    names = re.findall(r"'sm_(\d+)(\d[af]?)'", manual)
    real_folders = re.findall(r"^#\$ _HERE_=(.*)$", trial.stderr, re.MULTILINE)
    behind = [f"{folder}/{name}" for folder in real_folders for name in ("nvcc", "ptxas")]
    programs = [program for program in (path, host, *behind) if os.path.isfile(program)]
    searched = " ".join(re.findall(r"^#\$ LIBRARIES=(.*)$", trial.stderr, re.MULTILINE))
    folders = [os.path.normpath(a or b) for a, b in re.findall(r'"-L([^"]+)"|-L(\S+)', searched)]
    # NVIDIA's pip packages keep the libraries in lib/, though their nvcc looks in lib64/.
    folders = [f if os.path.isdir(f) else f.removesuffix("64") for f in folders]
    answer = {
        "library_folders": sorted(folders, key=lambda folder: folder.endswith("/stubs")),
        "host_compiler": host,
        "folder": os.path.dirname((real_folders or [os.path.dirname(path)])[0]),
        "version": release[1],
        "identity": files.fingerprint(banner, [files.sha256(program) for program in programs]),
        "architectures": ordered({f"{major}.{minor}" for major, minor in names}),
    }
    return Findings(answer, programs)
