"""What goes into wheels and sdists, as far as that needs no compiler."""

import os
import re
import tarfile

import pytest

from harness import context
from opforge.base.errors import ConfigError
from opforge.codegen import edges
from opforge.package import contents, packing, sdist
from opforge.package.dist_info import Identity
from opforge.project import metadata
from opforge.project.loading import load

DYNAMIC = """
dynamic = ["version", "dependencies", "optional-dependencies"]
[tool.setuptools.dynamic]
version.file = ".version"
dependencies.file = ["requirements.txt"]
optional-dependencies.dev.file = "dev.txt"
"""


@pytest.fixture
def dynamic(project):
    project.edit("pyproject.toml", 'version = "1.0"', DYNAMIC)
    project.write(".version", "2.5\n")
    project.write("requirements.txt", "# Runtime\nnumpy  # arrays\n\n")
    project.write("dev.txt", "pytest")
    return project


def test_computed_requirements_join_dynamic_ones(dynamic):
    computed = packing.Metadata(requirements={None: ["torch"], "proto": ["protobuf"]})
    text = packing.core_metadata(load(dynamic.root), computed, os.environ)
    assert "\nVersion: 2.5\n" in text
    expected = ["numpy", "torch", 'pytest; extra == "dev"', 'protobuf; extra == "proto"']
    assert re.findall("Requires-Dist: (.*)", text) == expected


def test_a_version_that_needs_the_built_package_is_explained(dynamic):
    dynamic.edit("pyproject.toml", 'file = ".version"', 'attr = "demo.__version__"')
    dynamic.write("src/demo/__init__.py", "from ._opforge import load\n__version__ = str(1)")
    with pytest.raises(ConfigError, match="name a string literal"):
        packing.version(load(dynamic.root), os.environ)


def test_hidden_files_and_prebuilt_libraries_ship_on_request(project):
    for name in (".data/table", ".env", "lib/libx.so.1", "lib/liby.so", "_opforge_placed.json"):
        project.write(f"src/demo/{name}", "")
    project.configure(include=["demo/.data/*", "demo/lib/*", "demo/_*"], exclude=["*/liby.so"])
    shipped = contents.written(load(project.root), ())
    assert set(shipped) == {"demo/__init__.py", "demo/.data/table", "demo/lib/libx.so.1"}
    project.configure(include=["src/demo/lib/*"])
    with pytest.raises(ConfigError, match="matches no file"):
        contents.written(load(project.root), ())


def test_an_sdist_has_what_its_build_reads_and_nothing_built(dynamic, tmp_path):
    for name in ("vendor/libx.so", "src/demo/_C.so", "src/top.so", "build/compile_commands.json"):
        dynamic.write(name, "")
    dynamic.write("src/demo/_opforge_libs/libhelper.so.1", "")
    (dynamic.root / "compile_commands.json").symlink_to("build/compile_commands.json")
    (dynamic.root / "dangling").symlink_to("nowhere")
    dynamic.configure("libraries", "demo._C", link_flags=["-Lvendor", "-lx"])
    with tarfile.open(sdist.build(load(dynamic.root), tmp_path, Identity(), context())) as archive:
        names = {name.removeprefix("demo-2.5/") for name in archive.getnames()}
    tool = {name for name in names if name.startswith(".opforge-backend/")}
    assert ".opforge-backend/opforge/backend.py" in tool  # the project names it by a local path
    assert names - tool == {
        *("PKG-INFO", "pyproject.toml", ".version", "requirements.txt", "dev.txt"),
        *("csrc/answer.cpp", "csrc/include/answer.h", "src/demo/__init__.py", "vendor/libx.so"),
    }


@pytest.mark.parametrize(
    ("root", "names", "expected"),
    [
        ("proto", ["1st.proto"], "no digit first"),
        ("proto", ["v1.0/a.proto"], "no digit first"),
        ("proto", ["a-b.proto", "a_b.proto"], "of its own"),
        ("src", ["demo/a.proto"], "receives copies"),
    ],
)
def test_protos_that_cannot_become_modules(project, root, names, expected):
    for name in names:
        project.write(f"{root}/{name}", "")
    project.configure(protos={"root": root, "package": "demo.proto"})
    with pytest.raises(ConfigError, match=expected):
        edges.of(load(project.root))


@pytest.mark.parametrize("source", ['file = ".version"', 'attr = "demo.VERSION"'])
def test_only_a_new_dynamic_version_counts_as_one(dynamic, source):
    def text(version, other):
        dynamic.write(".version", version)
        dynamic.write("src/demo/__init__.py", f"VERSION = '{version}'\n{other}")
        loaded = load(dynamic.root)
        return metadata.dynamic_version_text(loaded.file, loaded.document, loaded.import_roots)

    dynamic.edit("pyproject.toml", 'file = ".version"', source)
    assert text("1", "a = 1") == text("1", "a = 2") != text("2", "a = 2")


def test_an_sdist_has_the_declared_inputs_that_lie_in_the_project(project, tmp_path):
    project.write("vendor/member.o", "")
    project.write("../outside.sh", "")
    project.configure(inputs=["vendor/*.o", "../outside.sh"])
    built = sdist.build(load(project.root), tmp_path / "out", Identity(), context())
    with tarfile.open(built) as archive:
        names = archive.getnames()
    assert "demo-1.0/vendor/member.o" in names
    assert not any("outside" in name for name in names)
