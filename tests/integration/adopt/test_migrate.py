import os
import shutil
import sys
import tomllib
from unittest.mock import ANY

import pytest

from harness import REPOSITORY, members, opforge, run

pytestmark = pytest.mark.long

SETUP = """
from setuptools import Extension, setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension
"""


def migrate(project, *arguments, **options):
    return opforge("migrate", project.root, "--python", project.python, *arguments, **options)


def settings(project):
    return tomllib.loads((project.root / "pyproject.toml").read_text())


def snapshot(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.fixture
def legacy(copy_project):
    return copy_project("legacy")


@pytest.fixture(scope="module")
def migrated(copy_project):
    project = copy_project("legacy", "a folder")
    project.before = snapshot(project.root)
    project.output = migrate(project).output
    return project


def test_metadata_comes_from_setup_py_and_setup_cfg(migrated):
    assert settings(migrated)["project"] == {
        "name": "legacy",
        "version": "1.2",
        "readme": "README.md",
        "license": "MIT",
        "authors": [{"name": "The authors"}],
        "dynamic": ["dependencies"],
        "optional-dependencies": {"test": ["pytest"]},
        "scripts": {"legacy-tool": "legacy_tool:main"},
    }
    assert (migrated.root / "dependencies.txt").read_text() == "torch>=2\n"
    assert "csrc/**/*.{c," in str(settings(migrated)["tool"]["uv"]["cache-keys"])


def test_cuda_is_found_without_a_gpu_or_a_cuda_torch(migrated):
    own = settings(migrated)["tool"]["opforge"]
    assert own["common"].pop("cxx-flags") in (["-fwrapv"], ["-fno-strict-overflow"])
    assert own == {
        "abi": "aten",
        "packages": ["lib/legacy", "lib/legacy_tool.py"],
        "exclude": ["legacy/notes/*"],
        "flags": {"KEEP_SYMBOLS": {"default": False, "macro": False}},
        "common": {"defines": ["OFFSET=2"]},
        "libraries": {
            "legacy._C": {
                "python-module": True,
                "sources": ["csrc/cuda/kernel.cu", "csrc/module.cpp"],
                "include-dirs": ["csrc"],
                "cxx-flags": ["-fopenmp"],
                "cuda-flags": ["-lineinfo"],
                "add-when": {
                    "USE_CUDA": {"defines": ["WITH_CUDA"]},
                    "!KEEP_SYMBOLS": {"link-flags": ["-s"]},
                },
            },
            "legacy_kernels": {
                "when": "USE_CUDA",
                "python-module": True,
                "sources": ["csrc/cuda/kernel.cu"],
            },
        },
    }


def test_it_keeps_every_file_table_and_comment(migrated):
    file = migrated.root / "pyproject.toml"
    for path, content in migrated.before.items():
        assert path == file or path.read_bytes() == content
    assert file.read_text().startswith("# A comment at the top.\n[build-system]\n")
    assert "[tool.black]\nline-length = 100  # a comment at the side\n" in file.read_text()
    assert settings(migrated)["build-system"]["requires"] == [f"opforge @ {REPOSITORY.as_uri()}"]


def test_it_says_what_it_runs_and_what_it_left(migrated):
    assert "Running the project's own code" in migrated.output
    notes = migrated.output.partition("Not carried over:")[2]
    for left in ("data_files", "-march=native", "7.0, which no current nvcc"):
        assert left in notes
    assert "generates lib/legacy/version.py" in notes


def test_the_wheel_has_the_files_that_setuptools_ships(migrated):
    wheel = migrated.wheel()
    names = {name for name in members(wheel) if "_opforge" not in name and "dist-info" not in name}
    (library,) = (name for name in names if name.startswith("legacy/_C.cpython-"))
    python_files = {"legacy/__init__.py", "legacy/version.py", "legacy_tool.py"}
    assert names == {library, "legacy/data/table.txt", *python_files}
    opforge("smoke", wheel, "--python", migrated.python)


def test_pip_installs_it_without_setup_py(migrated, own_target):
    (migrated.root / "setup.py").write_text("raise SystemExit('setup.py took part')")
    try:
        pip = (sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation")
        paths = [REPOSITORY / "build_tools", *own_target.parent.parent.glob("lib/*/site-packages")]
        paths += (paths[-1] / "shared.pth").read_text().split("\n")
        out = own_target.parent.parent / "out"
        run(
            *pip,
            "-w",
            out,
            migrated.root,
            PYTHONPATH=os.pathsep.join(filter(None, map(str, paths))),
        )
    finally:
        (migrated.root / "setup.py").write_bytes(migrated.before[migrated.root / "setup.py"])
    install = ("install", "--no-deps", "--no-index", *out.iterdir())
    run(sys.executable, "-m", "pip", "--python", own_target, *install)
    assert run(own_target.with_name("legacy-tool")).stdout == "42\n"


def test_a_second_migration_is_refused(migrated):
    assert "already has [tool.opforge]" in migrate(migrated, expect=2).output


def test_a_dry_run_shows_the_diff_and_writes_nothing(legacy):
    before = snapshot(legacy.root)
    output = migrate(legacy, "--dry-run").output
    assert '\n-requires = ["setuptools", "torch"]\n' in output
    assert '\n+[tool.opforge.libraries."legacy._C"]\n' in output
    assert "would write lib/legacy/version.py" in output
    assert snapshot(legacy.root) == before


def test_a_project_table_a_renamed_folder_and_no_build_without_cuda(legacy):
    shutil.move(legacy.root / "lib/legacy", legacy.root / "python")
    legacy.write("python/version.py", '__version__ = "3.4"\n')
    legacy.write("python/libprebuilt.so", "")
    legacy.write("python/plain.so", "left by an earlier build")
    legacy.write("../VERSION", "3.4")
    legacy.write("pyproject.toml", '[project]\nname = "kept"\ndynamic = ["version", "keywords"]')
    legacy.write("setup.cfg", "")
    legacy.write(
        "setup.py",
        SETUP
        + """
setup(
    version=open("../VERSION").read(), keywords="a,b", packages=["kept"],
    package_data={"kept": ["*.so"]},
    package_dir={"kept": "python"},
    ext_modules=[
        CppExtension("kept.plain", ["csrc/module.cpp"], extra_compile_args=["-I lib", "-Wall"]),
        CppExtension("kept.limited", ["csrc/module.cpp"], py_limited_api=True),
        CUDAExtension("kept.gpu", ["csrc/cuda/kernel.cu"], libraries=["cublas"]),
        Extension("kept.other", ["other.rs"]),
    ],
    include_dirs=["csrc"], cmdclass={"build_ext": BuildExtension},
)""",
    )
    output = migrate(legacy).output
    document = settings(legacy)
    assert document["project"] == {
        "name": "kept",
        "dynamic": ["version", "dependencies"],
        "keywords": ["a", "b"],
    }
    assert (
        document["tool"]["setuptools"]["dynamic"]["version"]["attr"] == "kept.version.__version__"
    )
    own = document["tool"]["opforge"]
    assert (own["packages"], own["include"]) == (["kept"], ["kept/libprebuilt.so"])
    assert (legacy.root / "kept").resolve() == legacy.root / "python"
    assert own["common"] == {"include-dirs": ["csrc"], "cxx-flags": ANY}
    assert own["libraries"]["kept.plain"]["include-dirs"] == ["lib"]
    assert own["libraries"]["kept.plain"]["cxx-flags"] == ["-Wall"]
    assert own["libraries"]["kept.limited"]["python-module"] == "abi3"
    assert own["libraries"]["kept.gpu"]["link-flags"] == ["-lcublas"]
    assert list(legacy.info()["libraries"]) == ["kept.limited", "kept.plain"]
    assert "the build without CUDA, for which setup.py fails" in output
    assert "the extension kept.other: opforge cannot compile other.rs" in output


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import absent_module", "No module named 'absent_module'"),
        (SETUP + "setup(name='pure', packages=[])", "no C++ or CUDA extension"),
    ],
)
def test_a_setup_py_that_cannot_be_converted_changes_nothing(legacy, code, message):
    legacy.write("setup.py", code)
    before = snapshot(legacy.root)
    assert message in migrate(legacy, expect=1).output
    assert snapshot(legacy.root) == before


def test_wrong_calls(legacy, demo):
    assert "there is no setup.py" in migrate(demo, expect=2).output
    legacy.write("pyproject.toml", "[broken")
    assert "is not valid TOML" in migrate(legacy, expect=2).output
