from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

module = CppExtension("calls", ["calls.cpp"], extra_compile_args=["-O0", "-g0", "-w"])
setup(name="calls", version="1", ext_modules=[module], cmdclass={"build_ext": BuildExtension})
