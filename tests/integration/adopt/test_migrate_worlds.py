"""What a setup.py does on other machines and under its variables is kept, or listed."""

import os
import sys

import pytest

from harness import run

pytestmark = pytest.mark.slow


def test_variables_become_flags_with_the_defaults_of_setup_py(old):
    old.create(
        """
macros, libraries = [("LEVEL", os.getenv("PK_LEVEL", "3"))], []
if os.getenv("PK_TRACE", "FALSE") == "TRUE":
    macros.append(("PK_TRACE", None))
link = ["-s"] if os.getenv("PK_STRIP", "1") == "1" else []
if not os.getenv("PK_SKIP_CORE"):
    libraries.append(CppExtension("core", ["a.cpp"], define_macros=macros, extra_link_args=link))
if os.getenv("PK_GPU") == "1" and torch.cuda.is_available():
    libraries.append(CUDAExtension("gpu", ["a.cpp", "k.cu"]))
setup(name="pk", ext_modules=libraries, cmdclass={"build_ext": BuildExtension})
""",
        "k.cu",
    )
    old.write("a.cpp", "#ifdef PK_TRACE\n#error traced\n#endif")
    output = old.migrate(PK_GPU="1", PK_STRIP="0")
    defaults = {name: flag["default"] for name, flag in old.settings["flags"].items()}
    assert defaults == {"PK_GPU": False, "PK_SKIP_CORE": False, "PK_STRIP": True, "PK_TRACE": False}
    core, gpu = old.settings["libraries"].values()
    assert (core["when"], gpu["when"]) == ("!PK_SKIP_CORE", ["USE_CUDA", "PK_GPU"])
    assert core["add-when"] == {
        "PK_STRIP": {"link-flags": ["-s"]},
        "PK_TRACE": {"defines": ["PK_TRACE"]},
    }
    assert "nothing differs" in output
    assert "the effect of changing PK_LEVEL (unset)" in output
    old.rebuild()
    assert "traced" in old.rebuild(PK_TRACE="1", expect=1).output
    assert old.wheel(PK_SKIP_CORE="1").name.endswith("-py3-none-any.whl")


def test_architectures_stay_with_their_library_and_the_rest_is_listed(old):
    old.create(
        """
def library(name, *flags):
    return CUDAExtension(name, ["k.cu"], extra_compile_args={"nvcc": list(flags)})
major, minor = torch.cuda.get_device_capability()
libraries = [
    library("follows", f"-arch=sm_{major}{minor}", *["-DOLD"] * (str(torch.version.cuda) < "13")),
    library("fixed", "-gencode", "arch=compute_80,code=[sm_80,compute_80]"),
]
if major >= 10:
    libraries.append(library("newer"))
if torch.version.hip:
    libraries = [library("follows", "-DFOR_AMD")]
setup(name="pk", ext_modules=libraries, cmdclass={"build_ext": BuildExtension},
      options={"bdist_wheel": {"py_limited_api": "cp39"}})
""",
        "k.cu",
    )
    output = old.migrate(TORCH_CUDA_ARCH_LIST="8.6")
    chosen = {name: table.get("cuda-archs") for name, table in old.settings["libraries"].items()}
    assert chosen == {"fixed": ["8.0+PTX"], "follows": None, "newer": ["10.0", "12.0+PTX"]}
    assert "follows: only setup.py gives nvcc -DOLD (CUDA 12.4)" in output
    assert "only setup.py builds fixed, for other GPUs than this one (GPU 7.5)" in output
    assert "follows: only setup.py has -DFOR_AMD, which add-when.USE_ROCM can add (ROCm)" in output
    assert "only opforge builds fixed for AMD's GPUs" in output
    assert "the wheel's tag is cp39-abi3 with setup.py" in output


def test_nothing_of_this_machine_is_written_down(old, tmp_path_factory):
    sdk = tmp_path_factory.mktemp("sdk")
    old.create(
        """
import jinja2
flags = [f"-DTORCH_MINOR={torch.__version__.split('.')[1]}", f"-flto={os.cpu_count()}", "-DKEPT=1"]
folders = [os.environ["PK_SDK"], os.path.dirname(jinja2.__file__)]
(HERE / "built_with.py").write_text(f"torch = {str(torch.__version__)!r}")
setup(name="pk", py_modules=["built_with"], install_requires=[f"torch=={torch.__version__}"],
      ext_modules=[CppExtension("pk", ["a.cpp"], include_dirs=folders, extra_compile_args=flags)])
""",
        "a.cpp",
    )
    output = old.migrate(PK_SDK=sdk)
    assert old.settings["libraries"]["pk"] == {
        "python-module": True,
        "sources": ["a.cpp"],
        "include-dirs": ["{jinja2}"],
        "cxx-flags": ["-DKEPT=1"],
    }
    assert old.document["build-system"]["requires"][1:] == ["Jinja2"]
    assert not (old.root / "dependencies.txt").exists()
    for said in ("-DTORCH_MINOR=", "-flto=", f"{sdk}: name it in CPPFLAGS", "into built_with.py"):
        assert said in output


def test_files_that_only_its_commands_make_are_listed(old):
    old.create(
        """
import pkg_resources, shutil
from setuptools.command.build_py import build_py
from torch.utils.cpp_extension import CUDA_HOME

class Generate(build_py):
    def run(self):
        super().run()
        Path(self.build_lib, "pk/made.py").write_text("")

if CUDA_HOME:
    shutil.copy(f"{CUDA_HOME}/include/cuda_fp16.h", "pk")
setup(name="pk", packages=["pk"], package_data={"pk": ["*.h"]},
      ext_modules=[CppExtension("pk._C", ["a.cpp"])], cmdclass={"build_py": lambda d: Generate(d)})
""",
        *("a.cpp", "pk/__init__.py"),
    )
    output = old.migrate()
    assert "only setup.py ships pk/made.py (without CUDA)" in output
    assert "only setup.py ships pk/cuda_fp16.h, pk/made.py (with CUDA)" in output
    assert os.listdir(old.root / "pk") == ["__init__.py"]


def test_a_dry_run_stops_writes_outside_the_copy_and_calls_of_pip(old, tmp_path):
    old.create(
        f"""
import shutil, sys
Path("../note.txt").write_text("changed")
assert Path("../note.txt").read_text() == "changed"
shutil.rmtree("linked/", ignore_errors=True)
os.rename({str(tmp_path / "store/kept.txt")!r}, "here.txt")
os.makedirs({str(tmp_path / "new/folder")!r})
subprocess.check_call([sys.executable, "-m", "pip", "install", "/absent"])
assert os.system("sh install.sh") == 0
setup(name="pk", ext_modules=[CppExtension("pk", ["a.cpp"])])
""",
        *("a.cpp", "../note.txt", "../store/kept.txt"),
    )
    (old.root / "linked").symlink_to(tmp_path / "store")
    old.write("install.sh", "pip uninstall -y torch")
    old.write("../bin/pip", "#!/bin/sh\nexit 1")
    (tmp_path / "bin/pip").chmod(0o755)

    def everything():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = everything()
    output = old.migrate("--dry-run", PATH=f"{tmp_path}/bin:{os.environ['PATH']}")
    assert everything() == before
    assert f"{tmp_path}/note.txt" in output
    assert "pip install /absent" in output


def need_landlock():
    script = "import ctypes; print(ctypes.CDLL(None).syscall(444, None, 0, 1))"
    if int(run(sys.executable, "-c", script).stdout) < 3:
        pytest.skip("needs a kernel with Landlock")


def test_large_data_is_read_and_shipped_but_neither_copied_nor_changed(old):
    need_landlock()
    old.create(
        """
from setuptools.command.build_py import build_py

class Own(build_py):
    def run(self):
        super().run()
        assert os.path.getsize(f"{self.build_lib}/pk/weights.pt") == 0

assert os.path.islink("data/train.bin") and len(Path("data/train.bin").read_bytes()) == 2 << 20
os.system("echo changed > data/train.bin")
Path("data/train.bin").write_text("changed")
setup(name="pk", packages=["pk"], package_data={"pk": ["*.pt"]}, cmdclass={"build_py": Own},
      ext_modules=[CppExtension("pk._C", ["a.cpp"])])
""",
        *("a.cpp", "pk/__init__.py"),
    )
    for name in ("data/train.bin", "pk/weights.pt"):
        old.write(name, "x" * (2 << 20))
    output = old.migrate()
    assert (old.root / "data/train.bin").read_text() == "x" * (2 << 20)
    assert f"which was stopped: {old.root}/data/train.bin\n" in output
    assert "nothing differs" in output
    assert "the rest of its build" not in output
    assert "exclude" not in old.settings


def test_a_dry_run_stops_the_writes_of_other_programs(old, tmp_path):
    need_landlock()
    code = (
        'os.system("rm ../note.txt")\nsetup(name="pk", ext_modules=[CppExtension("pk", ["a.cpp"])])'
    )
    old.create(code, "a.cpp", "../note.txt")
    old.migrate("--dry-run")
    assert (tmp_path / "note.txt").exists()


def test_what_it_asks_of_the_machine_is_listed(old):
    old.create(
        """
import datetime, platform, sys
variables, folders, flags = os.environ.copy(), ["one"], [f"-DDAY={datetime.date.today()}"]
is_known = platform.machine() != "vax"
if is_known:
    flags.append("-fno-plt")
subprocess.run(["uname", "-r"])
Path("/proc/cpuinfo").read_text(), os.path.exists("/opt/absent/sdk.h")
if variables.get("PK_TWO") == "1":
    folders.insert(0, "two")
if "--more" in sys.argv:
    flags.append("-DMORE")
setup(name="pk", ext_modules=[
    CppExtension("pk", ["a.cpp"], extra_compile_args=flags, include_dirs=folders, optional=True)
])
""",
        *("a.cpp", "one/v.h", "two/v.h"),
    )
    output = old.migrate()
    assert old.settings["libraries"]["pk"]["cxx-flags"] == ["-fno-plt"]
    assert "setup.py searches -Itwo -Ione, and opforge -Ione -Itwo" in output
    for said in ("left out: -DDAY=", "another machine: uname -r\n", "optional=True"):
        assert said in output
    assert "or copies from there: /opt/absent/sdk.h, /proc/cpuinfo\n" in output
    assert f"arguments for setup.py, or any other system than linux-{os.uname().machine}" in output
