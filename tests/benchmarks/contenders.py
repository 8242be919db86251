"""One set of sources, and four ways to build it."""

import os
import shutil
import sys
from pathlib import Path

from timing import measure

REPOSITORY = Path(__file__).resolve().parents[2]
TOOLS = ("opforge", "setuptools", "scikit-build-core", "ninja")

_FLAGS = ["-std=c++17", "-O3", "-DNDEBUG", "-DTORCH_TARGET_VERSION=0x020a000000000000"]
_KERNEL = """#include <cmath>
void kernel_NAME(const float* in, float* out, long count) {
  for (long i = 0; i < count; ++i) out[i] = std::tanh(in[i]) * 1.0f;
}
"""
_OPERATOR = """#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>
using torch::stable::Tensor;
void kernel_NAME(const float* in, float* out, long count);
Tensor op_NAME(const Tensor& in) {
  Tensor out = torch::stable::empty_like(in);
  kernel_NAME(in.const_data_ptr<float>(), out.mutable_data_ptr<float>(), in.numel());
  return out;
}
STABLE_TORCH_LIBRARY_FRAGMENT(sample, m) { m.def("op_NAME(Tensor x) -> Tensor"); }
STABLE_TORCH_LIBRARY_IMPL(sample, CPU, m) { m.impl("op_NAME", TORCH_BOX(&op_NAME)); }
"""
_PYPROJECT = """[build-system]
requires = []
build-backend = "scikit_build_core.build"
[project]
name = "sample"
version = "1"
[tool.scikit-build]
build-dir = "build"
[tool.opforge]
packages = ["src/sample"]
libraries."sample._C".sources = ["csrc/*.cpp"]
"""
_SETUP = f"""from glob import glob
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension
flags = {[*_FLAGS, "-g0"]}
library = CppExtension("sample._C", sorted(glob("csrc/*.cpp")), extra_compile_args=flags)
setup(ext_modules=[library], cmdclass={{"build_ext": BuildExtension}})
"""
_CMAKE = """cmake_minimum_required(VERSION 3.28)
project(sample CXX)
file(GLOB sources CONFIGURE_DEPENDS csrc/*.cpp)
add_library(_C MODULE ${{sources}})
target_compile_options(_C PRIVATE {flags})
target_include_directories(_C SYSTEM PRIVATE "{torch}/include")
target_link_libraries(_C PRIVATE "{torch}/lib/libtorch_cpu.so")
install(TARGETS _C DESTINATION sample)
"""
_NINJA = """rule compile
  command = c++ {flags} -fPIC -isystem '{torch}/include' -MD -MF $out.d -c $in -o $out
  deps = gcc
  depfile = $out.d
rule link
  command = c++ -shared $in -o $out '{torch}/lib/libtorch_cpu.so'
"""


def extension_sources(operators):
    kinds = {"kernel": _KERNEL, "op": _OPERATOR}
    return {
        f"{kind}_{n}.cpp": text.replace("NAME", str(n))
        for n in range(operators)
        for kind, text in kinds.items()
    }


def trivial_sources(count):
    return {f"file_{n}.cpp": f"int value_{n} = {n};\n" for n in range(count)}


class Bench:
    """Holds the checkouts, each with an environment of its own that sees the target's torch."""

    def __init__(self, folder, python):
        self.folder, self.python = folder, python
        script = "import sys; print(*(p for p in sys.path if p.endswith('-packages')), sep='\\n')"
        own = [path for path in sys.path if path.endswith("-packages")]
        self.search_path = [*measure(python, "-c", script).output.splitlines(), *own]
        self.torch = next(t for path in self.search_path if (t := Path(path, "torch")).is_dir())

    def checkout(self, tool, name, sources):
        root = self.folder / name / tool / "project"
        settings = {"flags": " ".join(_FLAGS), "torch": self.torch}
        ninja = _NINJA.format(**settings)
        ninja += "".join(f"build {name}.o: compile csrc/{name}\n" for name in sources)
        ninja += f"build _C.so: link {' '.join(f'{name}.o' for name in sources)}\n"
        files = {
            "pyproject.toml": _PYPROJECT,
            "setup.py": _SETUP,
            "CMakeLists.txt": _CMAKE.format(**settings),
            "build.ninja": ninja,
            "src/sample/__init__.py": "",
        } | {f"csrc/{name}": text for name, text in sources.items()}
        for path, text in files.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(text)
        self._make_environment(root)
        return root

    def copy_of(self, project):
        root = self.folder / project.name / "project"
        shutil.copytree(project, root, ignore=shutil.ignore_patterns("build", ".*", "*.so"))
        self._make_environment(root)
        return root

    def build(self, tool, root, **env):
        """The command that a developer runs after each change."""
        python = root.with_name("env") / "bin" / "python"
        pip = (python, "-m", "pip", "--disable-pip-version-check", "install", "--no-index")
        command = {
            "opforge": (sys.executable, "-P", "-m", "opforge", "rebuild", "--python", python),
            "setuptools": (python, "setup.py", "build_ext", "--inplace"),
            "scikit-build-core": (*pip, "--no-build-isolation", "--no-deps", "-e", "."),
            "ninja": ("ninja", "-j1"),
        }[tool]
        if tool != "opforge":  # what opforge sets up by itself
            env |= {"CCACHE_BASEDIR": root, "CMAKE_CXX_COMPILER_LAUNCHER": "ccache"}
        return measure(*command, cwd=root, **self.variables() | env)

    def variables(self):
        return {
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
            "MAX_JOBS": 1,
            "CMAKE_BUILD_PARALLEL_LEVEL": 1,
            "USE_CUDA": 0,
        }

    def _make_environment(self, root):
        measure(self.python, "-m", "venv", "--without-pip", root.with_name("env"))
        site_packages = next(root.with_name("env").glob("lib/*/site-packages"))
        (site_packages / "shared.pth").write_text("\n".join(self.search_path))
