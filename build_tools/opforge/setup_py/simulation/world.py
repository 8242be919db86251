"""A pretended machine, and the programs, files and variables by which a setup.py finds it."""

import json
import os
import shlex
from pathlib import Path
from typing import Literal, NamedTuple

from opforge.base import defaults, files, process
from opforge.base.context import Environ
from opforge.base.versions import release_of
from opforge.setup_py.machine import is_cuda_switch, without_nvcc

WorldKind = Literal["cpu", "cuda", "rocm"]

PRETENDED = defaults.table("pretended")
USUAL_GPU: str = PRETENDED["usual-gpu"]
VARIABLES_OF_THE_MACHINE = (
    *("CUDA_HOME", "CUDA_PATH", "CUDA_VERSION", "CUDACXX", "TORCH_CUDA_ARCH_LIST"),
    *("ROCM_HOME", "ROCM_PATH", "PYTORCH_ROCM_ARCH"),
    *("CFLAGS", "CPPFLAGS", "CXXFLAGS", "LDFLAGS", "MAX_JOBS"),
)

# Fetching submodules would tie them to the project's copy for good.
_GIT = """case " $* " in
  *" submodule "*"update "* | *" submodule "*"init "* | *" submodule "*"sync "*) ;;
  *) exec {git} "$@" ;;
esac"""


class World(NamedTuple):
    kind: WorldKind
    version: str = ""
    """That of the toolkit."""
    gpu: str = ""
    """If set, TORCH_CUDA_ARCH_LIST names it too."""
    variables: tuple[tuple[str, str], ...] = ()
    switch: str = ""
    """The value of the variables that ask for CUDA, such as FORCE_CUDA."""
    is_another_computer: bool = False

    @property
    def torch_label(self) -> str:
        of_cuda = f"cu{self.version.replace('.', '')}"
        return {"cpu": "cpu", "cuda": of_cuda, "rocm": f"rocm{self.version}"}[self.kind]

    def set_up(self, home: Path, python: str, environ: Environ) -> dict[str, str]:
        """Makes its toolkit, whose compiler only tells its version, and returns its variables."""
        files.remove(home)
        scripts = dict.fromkeys(("pip", "pip3"), ":") | {"nvidia-smi": "exit 9"}
        if git := process.first_on_path(["git"], environ):
            scripts["git"] = _GIT.format(git=shlex.quote(git))
        variables, version = dict(self.variables), self.version
        if self.kind == "cuda":
            major, minor = release_of(version)
            scripts["nvcc"] = f"echo 'Cuda compilation tools, release {version}, V{version}.0'"
            scripts["nvidia-smi"] = f"echo {self.gpu or USUAL_GPU}"
            header = f"#define CUDA_VERSION {major * 1000 + minor * 10}\n"
            files.write_if_changed(home / "include/cuda.h", header)
            (home / "version.json").write_text(json.dumps({"cuda": {"version": version}}))
            (home / "lib64").mkdir()
            variables |= {"CUDA_HOME": str(home), "CUDA_PATH": str(home), "CUDA_VERSION": version}
            variables |= {"TORCH_CUDA_ARCH_LIST": self.gpu} if self.gpu else {}
        elif self.kind == "rocm":
            scripts["hipcc"] = f"echo 'HIP version: {version}-0'"
            variables |= {"ROCM_HOME": str(home), "ROCM_PATH": str(home)}
        for name, code in scripts.items():
            files.write_if_changed(home / "bin" / name, f"#!/bin/sh\n{code}\n")
            (home / "bin" / name).chmod(0o755)
        inherited = (without_nvcc(folder, home.parent) for folder in os.get_exec_path(environ))
        variables |= {
            "GIT_OPTIONAL_LOCKS": "0",
            "PATH": os.pathsep.join([f"{home}/bin", os.path.dirname(python), *inherited]),
            "TORCH_DONT_CHECK_COMPILER_ABI": "1",
            "TORCH_NO_COMPILER_WRAPPER": "1",
        }
        hidden = {*VARIABLES_OF_THE_MACHINE, *filter(is_cuda_switch, environ)}
        return {name: value for name, value in environ.items() if name not in hidden} | variables
