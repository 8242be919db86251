"""The habits of real setup.py files, in one."""

import glob
import os
from pathlib import Path

import torch
from setuptools import find_packages, setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension

HERE = Path(__file__).resolve().parent
WITH_CUDA = torch.cuda.is_available() and CUDA_HOME is not None

(HERE / "lib/legacy/version.py").write_text('__version__ = "1.2"\n')


class Build(BuildExtension):
    def build_extensions(self):
        for extension in self.extensions:
            extension.define_macros.append(("OFFSET", "2"))
        super().build_extensions()


extensions = [
    (CUDAExtension if WITH_CUDA else CppExtension)(
        "legacy._C",
        glob.glob(f"{HERE}/csrc/module*.cpp") + (["csrc/cuda/kernel.cu"] if WITH_CUDA else []),
        include_dirs=[str(HERE / "csrc"), "no/such/folder"],
        define_macros=[("WITH_CUDA", None)] if WITH_CUDA else [],
        extra_compile_args={
            "cxx": ["-O3", "-std=c++17", "-fopenmp", "-march=native"],
            "nvcc": ["-lineinfo", "-gencode", "arch=compute_70,code=sm_70"],
        },
        extra_link_args=[] if os.getenv("KEEP_SYMBOLS") else ["-s"],
    )
]
if os.environ.get("LEGACY_FORCE_CUDA") == "1":
    extensions.append(CUDAExtension("legacy_kernels", ["csrc/cuda/kernel.cu"]))

setup(
    name="legacy",
    version="1.2",
    author="The authors",
    package_dir={"": "lib"},
    packages=find_packages("lib"),
    py_modules=["legacy_tool"],
    include_package_data=True,
    ext_modules=extensions,
    entry_points={"console_scripts": ["legacy-tool = legacy_tool:main"]},
    data_files=[("share", ["README.md"])],
    cmdclass={"build_ext": Build},
)
