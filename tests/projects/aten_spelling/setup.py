from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

options = {"extra_compile_args": ["-O0", "-g0", "-fopenmp"], "extra_link_args": ["-fopenmp"]}
setup(
    name="spelling",
    version="1",
    packages=["spelling"],
    ext_modules=[CppExtension("spelling._C", ["functions.cpp", "operators.cpp"], **options)],
    cmdclass={"build_ext": BuildExtension},
)
