"""Finds nvcc, asks what it supports, and tries it with the host compiler."""

import glob
import os
import re
import shutil
import sys
from collections.abc import Mapping
from typing import NamedTuple

from opforge.base import files, process
from opforge.base.errors import ConfigError
from opforge.base.probe_cache import Findings, ProbeCache
from opforge.toolchain.compiler import Compiler
from opforge.toolchain.target import Target


class Nvcc(NamedTuple):
    path: str
    host_compiler: str
    toolkit: str
    version: str
    identity: str
    archs: list[str]
    """What it can compile for, spelled "8.0" or "9.0a"."""


def locate(target: Target, environ: Mapping[str, str]) -> str | None:
    for variable, suffix in (
        ("CUDACXX", ""),
        ("CUDA_HOME", "/bin/nvcc"),
        ("CUDA_PATH", "/bin/nvcc"),
    ):
        if environ.get(variable):  # an explicit choice is never passed over for another toolkit
            found = shutil.which(environ[variable] + suffix)
            return os.path.abspath(found) if found else None
    prefixes = [environ.get("CONDA_PREFIX"), os.path.dirname(target.python.executable) + "/.."]
    candidates = ["nvcc", *(f"{prefix}/bin/nvcc" for prefix in prefixes if prefix)]
    for folder in (*target.python.search_path, *sys.path):
        packaged = glob.glob(f"{glob.escape(folder)}/nvidia/*/bin/nvcc")
        candidates += sorted(packaged, reverse=True)
    found = next(filter(None, map(shutil.which, candidates)), None)
    return os.path.abspath(found) if found else None


def not_found(environ: Mapping[str, str]) -> ConfigError:
    chosen = next((n for n in ("CUDACXX", "CUDA_HOME", "CUDA_PATH") if environ.get(n)), None)
    return ConfigError(
        "USE_CUDA=1, but no nvcc was found",
        f"looked in: ${chosen} ({environ[chosen]})"
        if chosen
        else "looked in: $CUDA_HOME (unset), PATH, conda, the target's site-packages",
        fix=(
            f"correct or unset {chosen}"
            if chosen
            else "pip install 'cuda-toolkit[nvcc,cccl,cudart]'"
        )
        + ", or build with USE_CUDA=0",
    )


def inspect(path: str, cxx: Compiler, environ: Mapping[str, str], cache: ProbeCache) -> Nvcc:
    chosen = environ.get("CUDAHOSTCXX") or environ.get("NVCC_CCBIN")
    host = (shutil.which(chosen) or chosen) if chosen else cxx.command[0]
    overrides = [environ.get(name) for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")]
    question = ("nvcc", path, host, cxx.identity, overrides)
    return Nvcc(path, host, **cache.get(question, lambda: _describe(path, host)))


def local_gpu_archs(cache: ProbeCache) -> list[str]:
    program = shutil.which("nvidia-smi")
    if program is None:
        return []

    def ask() -> Findings:
        listed = process.attempt([program, "--query-gpu=compute_cap", "--format=csv,noheader"])
        return {"archs": re.findall(r"^\d+\.\d$", listed.stdout, re.MULTILINE)}, [program]

    return list(cache.get(("gpus", glob.glob("/proc/driver/nvidia/gpus/*")), ask)["archs"])


def _describe(path: str, host: str) -> Findings:
    banner = process.attempt([path, "--version"]).stdout
    release = re.search(r"release (\d+\.\d+)", banner)
    if release is None:
        raise ConfigError(
            f"{path} does not work as nvcc", fix="set CUDA_HOME to a toolkit, or set USE_CUDA=0"
        )
    trial = process.attempt([path, "-v", "-ccbin", host, "-E", "-x", "cu", os.devnull])
    if trial.returncode != 0:
        complaints = [line for line in trial.stderr.splitlines() if not line.startswith("#")]
        raise ConfigError(
            f"nvcc {release[1]} ({path}) does not work with the host compiler {host}",
            *[line for line in complaints if re.search("error|fatal", line)][:3],
            fix="set CUDAHOSTCXX to a compiler that this nvcc supports, or set USE_CUDA=0",
        )
    # Only --help lists the architectures with an `a` or `f` suffix.
    names = re.findall(r"'sm_(\d+)(\d[af]?)'", process.attempt([path, "--help"]).stdout)
    real_folders = re.findall(r"^#\$ _HERE_=(.*)$", trial.stderr, re.MULTILINE)
    behind = [f"{folder}/{name}" for folder in real_folders for name in ("nvcc", "ptxas")]
    programs = [program for program in (path, host, *behind) if os.path.isfile(program)]
    answer = {
        "toolkit": os.path.dirname((real_folders or [os.path.dirname(path)])[0]),
        "version": release[1],
        "identity": files.fingerprint(banner, [files.sha256(program) for program in programs]),
        "archs": sorted({f"{major}.{minor}" for major, minor in names}),
    }
    return answer, programs
