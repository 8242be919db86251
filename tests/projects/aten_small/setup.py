from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

module = CppExtension("small._C", ["module.cpp", "twice.cpp"], extra_compile_args=["-O0", "-g0"])
setup(
    name="small",
    version="1",
    packages=["small"],
    ext_modules=[module],
    cmdclass={"build_ext": BuildExtension},
)
