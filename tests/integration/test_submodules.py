"""An sdist is refused if it would lack the files of a submodule that its build needs."""

import shutil
import tarfile

import pytest

from harness import PROJECTS, Project, context, need, run
from opforge.base.errors import ConfigError
from opforge.package.dist_info import Identity
from opforge.workflows.building import BuildRequest
from opforge.workflows.declared import build_sdist

LOCAL = {"GIT_ALLOW_PROTOCOL": "file"}


def commit(folder, **submodules):
    need("git")
    run("git", "init", "-q", folder)
    for path, source in submodules.items():
        run("git", "submodule", "add", source, path, cwd=folder, **LOCAL)
    run("git", "add", "-A", cwd=folder)
    run("git", "-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "-mc", cwd=folder)
    return folder


@pytest.fixture
def clone(tmp_path):
    """The project lies in python/. Its submodule `tiny` has the submodule `inner`."""
    for name in ("inner", "tiny"):
        Project(tmp_path / name, None).write(f"{name}.cpp", "")
    tiny = commit(tmp_path / "tiny", inner=commit(tmp_path / "inner"))
    shutil.copytree(PROJECTS / "demo", tmp_path / "origin/python")
    (tmp_path / "origin/python/csrc/include/linked").symlink_to("../../../beside")
    commit(tmp_path / "origin", **{"python/vendor/tiny": tiny, "beside": tmp_path / "inner"})
    run("git", "clone", tmp_path / "origin", tmp_path / "clone")
    run("git", "submodule", "update", "--init", "beside", cwd=tmp_path / "clone", **LOCAL)
    return Project(tmp_path / "clone/python", None)


def packed(project):
    with tarfile.open(
        build_sdist(
            BuildRequest(project.root, None, {}), project.root / "dist", Identity(), context()
        )
    ) as tar:
        return {name.partition("/")[2] for name in tar.getnames()}


def follow_the_fix(project, name):
    with pytest.raises(ConfigError, match=f"not checked out: {name}\n") as caught:
        packed(project)
    assert not (project.root / "dist").exists()
    run("sh", "-c", caught.value.fix, cwd=project.root, **LOCAL)


@pytest.mark.parametrize(
    "keys",
    [
        {"include_dirs": ["vendor"]},
        {"sources": ["vendor/tiny/*.cpp"]},
        {"cxx_flags": ["-Ivendor/tiny"]},
    ],
)
def test_a_submodule_that_the_settings_name(clone, keys):
    clone.configure("libraries", "demo._C", **keys)
    follow_the_fix(clone, "vendor/tiny")
    assert "vendor/tiny/inner/inner.cpp" in packed(clone)


def test_a_nested_submodule_that_a_source_includes(clone):
    run("git", "submodule", "update", "--init", cwd=clone.root, **LOCAL)
    clone.write("csrc/more.cpp", '#include "../vendor/tiny/inner/inner.cpp"')
    follow_the_fix(clone, "vendor/tiny/inner")
    assert "vendor/tiny/inner/inner.cpp" in packed(clone)


def test_a_submodule_beside_the_project_behind_a_link(clone):
    (clone.root.parent / "beside/inner.cpp").unlink()
    follow_the_fix(clone, "../beside")
    assert "csrc/include/linked/inner.cpp" in packed(clone)


def test_a_submodule_that_no_build_needs_gets_a_warning(clone, capsys):
    assert "csrc/answer.cpp" in packed(clone)
    assert "lacks the submodule vendor/tiny" in capsys.readouterr().err


@pytest.mark.long
@pytest.mark.parametrize(("named_by", "status"), [("settings", 2), ("include", 1)])
def test_a_build_names_the_submodule_that_it_misses(clone, target, named_by, status):
    clone.python = target
    if named_by == "settings":
        clone.configure("libraries", "demo._C", include_dirs=["csrc/include", "vendor/tiny/inner"])
    else:
        clone.write("csrc/more.cpp", '#include "../vendor/tiny/tiny.cpp"')
    output = clone.rebuild(expect=status).output
    assert "error: a submodule is not checked out: vendor/tiny\n" in output
    run("sh", "-c", output.partition("fix: ")[2], cwd=clone.root, **LOCAL)
    clone.rebuild()
    assert clone.call()
