"""The ways in which a setup.py decides what to build."""

from unittest.mock import ANY

import pytest

from harness import need

pytestmark = pytest.mark.long


def test_choices_made_outside_the_extension_are_seen(old):
    old.create(
        """
from torch.utils import cpp_extension
cpp_extension.COMMON_NVCC_FLAGS.remove("-D__CUDA_NO_HALF_OPERATORS__")
os.environ.update(TORCH_CUDA_ARCH_LIST="8.6", CPPFLAGS="-fno-common -I.", CPATH="headers")

class Build(BuildExtension):
    def build_extensions(self):
        self.compiler.compiler_so.append("-fno-plt")
        super().build_extensions()

extensions = [CppExtension("cpu", ["a.cpp"])]
if torch.has_cuda and not os.getenv("SKIP_BUILD_CUDA"):
    extensions.append(CUDAExtension("gpu", ["k.cu"], extra_compile_args=["--use_fast_math"]))
try:
    setup(name="pk", ext_modules=extensions, cmdclass={"build_ext": Build})
except:
    setup(name="pk")
""",
        *("a.cpp", "k.cu"),
    )
    old.write("setup.cfg", "[build_ext]\ndefine = FAST\nlibraries = m\n")
    output = old.migrate()
    assert old.settings["common"] == {
        "defines": ["FAST=1"],
        "link-flags": ["-fno-common", "-lm"],
        "cxx-flags": ANY,
    }
    assert old.settings["libraries"]["cpu"]["cxx-flags"] == ["-fno-common", "-fno-plt"]
    assert old.settings["libraries"]["cpu"]["include-dirs"] == ["."]
    assert old.settings["libraries"]["gpu"] == {
        "when": "USE_CUDA",
        "python-module": True,
        "cuda-archs": ["8.6"],
        "sources": ["k.cu"],
        "cuda-flags": ["-U__CUDA_NO_HALF_OPERATORS__", "--use_fast_math"],
    }
    assert "CPATH='headers', which setup.py sets" in output


def test_a_cuda_switch_that_is_on_by_default_and_a_second_call(old):
    old.create(
        """
if os.getenv("USE_CUDA", "1") == "1":
    extension = CUDAExtension("pk", ["a.cpp", "k.cu"], define_macros=[("GPU" * 30, None)])
else:
    extension = CppExtension("pk", ["a.cpp"])
setup(name="pk", ext_modules=[extension])
setup(name="other", ext_modules=[CppExtension("other", ["a.cpp"])])
""",
        *("a.cpp", "k.cu"),
    )
    assert "every call of setup() but the first" in old.migrate()
    assert old.settings["libraries"]["pk"] == {
        "python-module": True,
        "sources": ["a.cpp", "k.cu"],
        "add-when": {"USE_CUDA": {"defines": ["GPU" * 30]}},
    }
    assert (
        "[tool.opforge.libraries.pk.add-when.USE_CUDA]" in (old.root / "pyproject.toml").read_text()
    )


def test_its_own_commands_run_and_may_try_the_compiler(old):
    need("cc", "ninja")
    old.create(
        """
import tempfile
from setuptools.command.build_py import build_py

class Build(BuildExtension):
    def run(self):
        subprocess.check_call(["cmake", "--build", "library"])
        os.stat("library/libmade.a")
        super().run()

    def build_extensions(self):
        for flag in ("-fno-plt", "-fno-such-option"):
            with tempfile.NamedTemporaryFile(suffix=".c") as file:
                if subprocess.call(["cc", flag, "-c", file.name, "-o", os.devnull]) == 0:
                    self.extensions[0].extra_compile_args["cxx"].append(flag)
        super().build_extensions()

class Fewer(build_py):
    def find_package_modules(self, *arguments):
        return [item for item in super().find_package_modules(*arguments) if item[1] != "secret"]

flags = {"cxx": [], "nvcc": ["-rdc=true"]}
extension = CUDAExtension("pk._C", ["a.cpp", "k.cu"], extra_compile_args=flags, dlink=True)
setup(name="pk", packages=["pk"], ext_modules=[extension],
      cmdclass={"build_ext": Build, "build_py": Fewer})
os.remove("a.cpp")
""",
        *("a.cpp", "k.cu", "pk/__init__.py", "pk/secret.py"),
    )
    output = old.migrate()
    assert old.settings["exclude"] == ["pk/secret.py"]
    assert old.settings["libraries"]["pk._C"] == {
        "when": "USE_CUDA",
        "python-module": True,
        "sources": ["a.cpp", "k.cu"],
        "cxx-flags": ["-fno-plt"],
        "cuda-flags": ["-rdc=true"],
    }
    programs = "cc -fno-such-option -c TEMPORARY.c -o /dev/null, cmake --build library\n"
    for said in (programs, "what Build.run", "dlink of pk._C", "after its call of setup()"):
        assert said in output


@pytest.mark.parametrize(
    "use",
    [
        "arguments['install_requires'] = [f'inner @ git+https://{token}@example.invalid/a.git']",
        "Path('pk/made.py').write_text(f'KEY = {token!r}')",
    ],
)
def test_a_token_is_neither_written_nor_shown(old, use):
    old.create(
        f"""
token, arguments = os.environ.get("GH_TOKEN", ""), {{}}
{use}
setup(name="pk", packages=["pk"], ext_modules=[Extension("pk._C", ["a.c"])], **arguments)
""",
        *("a.c", "pk/__init__.py"),
    )
    before = sorted(old.root.rglob("*"))
    output = old.migrate(expect=2, GH_TOKEN="made-up-token")
    assert "would hold the value of GH_TOKEN" in output
    assert "made-up-token" not in output
    assert sorted(old.root.rglob("*")) == before
