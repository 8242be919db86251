"""A wheel's requirements can be met, and none of the project's is dropped."""

import os

import pytest

from imagined_machine import PYTHON, plan_for
from opforge.base.errors import ConfigError
from opforge.package import packing, resolvers
from opforge.project import other_backends
from opforge.project.loading import load


@pytest.fixture
def check(project):
    def of(*requirements, python="", tags="py3-none-any"):
        lines = [f"Requires-Dist: {text}" for text in requirements]
        text = "\n".join(["Name: demo", f"Requires-Python: {python}", *lines])
        members = {"demo-1.dist-info/METADATA": text.encode()}
        resolvers.refuse_uninstallable(members, tags, plan_for(project).target)

    return of


@pytest.mark.parametrize(
    "own",
    [
        *("torch", "torch>=2.13.1", "torch>2.13.0,<2.13.2", "torch!=2.13.0", "torch==2.13.0+cpu"),
        *("torch~=2.1", "torch==2.13.0.dev20260101", "torch<2; python_version<'3.10'"),
        *("torch<2; extra=='old'", "torch<2; sys_platform=='darwin'", "torch @ file:///t.whl"),
    ],
)
def test_a_requirement_that_fits_the_pin(check, own):
    check(own, "torch==2.13.*")


@pytest.mark.parametrize(
    ("own", "added"),
    [
        ("torch>=2.0,<2.8", "torch==2.13.*"),
        ("Torch>=2.14", "torch==2.13.*"),
        ("torch!=2.13.*", "torch==2.13.*"),
        ("torch==2.5.1; python_version>='3.10'", "torch>=2.10"),
        ("protobuf<4", "protobuf>=6.31.1"),
    ],
)
def test_a_requirement_that_contradicts_ours(check, own, added):
    with pytest.raises(ConfigError, match="which no version of"):
        check(own, added)


def test_the_required_python_must_fit_the_tag(check):
    check(python=">=3.13")
    check(python=">=3.13", tags="cp311-abi3-linux_x86_64")
    check(python=">=3.12.4", tags="cp312-cp312-linux_x86_64")
    for python, tags in ((">=3.13", "1-cp312-cp312"), ("<3.11", "cp311-abi3")):
        with pytest.raises(ConfigError, match="requires Python"):
            check(python=python, tags=f"{tags}-linux_x86_64")


@pytest.mark.parametrize(
    ("file", "text", "key"),
    [
        ("pyproject.toml", "[tool.poetry.dependencies]\ntorch = '*'\nNAME = '*'", "dependencies"),
        ("pyproject.toml", "[tool.poetry.extras]\nNAME = []", "optional-dependencies"),
        ("pyproject.toml", "[tool.flit.metadata]\nrequires = ['NAME']", "dependencies"),
        ("setup.cfg", "[options]\ninstall_requires =\n  torch>=2\n  NAME\n[more]", "dependencies"),
        ("setup.py", "setup(install_requires=['torch>=2,<3',\n  'NAME'])", "dependencies"),
    ],
)
def test_metadata_that_only_another_backend_reads(project, file, text, key):
    start = (project.root / file).read_text() if file == "pyproject.toml" else ""

    def check(name):
        project.write(file, start + text.replace("NAME", name))
        loaded = load(project.root)
        other_backends.refuse_dropped_metadata(loaded.file, loaded.document)

    check("python")
    with pytest.raises(ConfigError, match=f"would lack the {key} in"):
        check("numpy")
    loaded = load(project.root)
    loaded.document["project"][key] = []
    other_backends.refuse_dropped_metadata(loaded.file, loaded.document)


def test_operators_need_a_newer_python_than_the_loader(project):
    project.write("ops.yaml", "")
    project.configure(abi="aten", ops="ops.yaml")
    text = packing.core_metadata(load(project.root), packing.Metadata(), os.environ)
    assert "Requires-Python: >=3.10\n" in text
    old = plan_for(project).target._replace(python=PYTHON._replace(version="3.9.18"))
    with pytest.raises(ConfigError, match=r"need Python 3\.10 or newer"):
        plan_for(project, target=old)
