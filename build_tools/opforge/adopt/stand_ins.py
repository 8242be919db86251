"""The programs, files and variables by which a setup.py finds a pretended world."""

import json
import os
from pathlib import Path

from opforge.adopt.worlds import USUAL_GPU, World
from opforge.base import files, process
from opforge.base.context import Environ
from opforge.base.versions import release_of
from opforge.setup_py.machine import without_nvcc

TOOLKIT = "toolkit"

VARIABLES_OF_THE_MACHINE = (
    *("CUDA_HOME", "CUDA_PATH", "CUDA_VERSION", "CUDACXX", "TORCH_CUDA_ARCH_LIST"),
    *("ROCM_HOME", "ROCM_PATH", "PYTORCH_ROCM_ARCH"),
    *("CFLAGS", "CPPFLAGS", "CXXFLAGS", "LDFLAGS", "MAX_JOBS"),
)


def set_up(world: World, scratch: Path, python: Path, environ: Environ) -> dict[str, str]:
    """Returns the variables of a run. The toolkit's compiler only tells its version."""
    home, version = scratch / TOOLKIT, world.version
    files.remove(home)
    scripts = dict.fromkeys(("pip", "pip3"), ":") | {"nvidia-smi": "exit 9"}
    variables = dict(world.variables)
    if world.kind == "cuda":
        major, minor = release_of(version)
        scripts["nvcc"] = f"echo 'Cuda compilation tools, release {version}, V{version}.0'"
        scripts["nvidia-smi"] = f"echo {world.gpu or USUAL_GPU}"
        number = major * 1000 + minor * 10
        files.write_if_changed(home / "include/cuda.h", f"#define CUDA_VERSION {number}\n")
        files.write_if_changed(home / "version.json", json.dumps({"cuda": {"version": version}}))
        (home / "lib64").mkdir()
        variables |= {"CUDA_HOME": str(home), "CUDA_PATH": str(home), "CUDA_VERSION": version}
        variables |= {"TORCH_CUDA_ARCH_LIST": world.gpu} if world.gpu else {}
    elif world.kind == "rocm":
        scripts["hipcc"] = f"echo 'HIP version: {version}-0'"
        variables |= {"ROCM_HOME": str(home), "ROCM_PATH": str(home)}
    for name, code in scripts.items():
        files.write_if_changed(home / "bin" / name, f"#!/bin/sh\n{code}\n")
        (home / "bin" / name).chmod(0o755)
    (scratch / "temporary").mkdir(exist_ok=True)
    folders = [home / "bin", scratch / "bin", python.parent]
    inherited = (without_nvcc(folder, scratch) for folder in os.get_exec_path(environ))
    variables |= {
        "GIT_OPTIONAL_LOCKS": "0",
        "PATH": os.pathsep.join([*map(str, folders), *inherited]),
        "TMPDIR": str(scratch / "temporary"),
        "TORCH_NO_COMPILER_WRAPPER": "1",
    }
    kept = process.for_other_python(environ).items()
    return {name: value for name, value in kept if name not in VARIABLES_OF_THE_MACHINE} | variables
