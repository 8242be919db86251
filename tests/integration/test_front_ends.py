"""What resolvers learn from the backend, and which settings and trees it takes."""

import json
import os
import re
import shutil
import sys

import pytest

from harness import REPOSITORY, context, members, need, opforge, opforge_command, run
from opforge.inputs.probe_cache import ProbeCache
from opforge.package import packing, resolvers
from opforge.package.dist_info import Identity
from opforge.project import requirements
from opforge.project.loading import load
from opforge.toolchain import target_choice


@pytest.fixture
def hook(target):
    script = "import sys; print(*(p for p in sys.path if p.endswith('-packages')), sep=':')"
    path = f"{REPOSITORY / 'build_tools'}:{run(sys.executable, '-c', script).stdout.strip()}"

    def call(project, name, *arguments, expect=0):
        code = f"from opforge import backend; print(backend.{name}(*{arguments!r}))"
        return run(target, "-c", code, cwd=project.root, expect=expect, PYTHONPATH=path)

    return call


@pytest.mark.parametrize("kind", ["wheel", "editable"])
def test_metadata_needs_no_build_and_leaves_no_trace(demo, hook, tmp_path, kind):
    demo.write("csrc/answer.cpp", "#error")
    demo.configure(abi="aten")
    result = hook(demo, f"prepare_metadata_for_build_{kind}", str(tmp_path), {"editable_mode": "x"})
    assert "Requires-Dist: torch==2." in (tmp_path / result.stdout.strip() / "METADATA").read_text()
    assert "editable_mode (config-settings) is not a setting of opforge" in result.stderr
    assert 'add "dependencies" to `dynamic`' in result.stderr
    assert sorted(os.listdir(demo.root)) == ["csrc", "pyproject.toml", "src"]


@pytest.mark.long
@pytest.mark.parametrize("kind", ["wheel", "editable"])
def test_metadata_agrees_with_the_wheel_that_follows(copy_project, hook, tmp_path, kind):
    project, arguments = copy_project("full"), (str(tmp_path), {"label": "mine", "NO_TEST": "1"})
    folder = hook(project, f"prepare_metadata_for_build_{kind}", *arguments).stdout.strip()
    wheel = hook(project, f"build_{kind}", *arguments).stdout.splitlines()[-1]
    held = members(tmp_path / wheel)
    assert b"protobuf>=" in held[f"{folder}/METADATA"]
    for file in (tmp_path / folder).iterdir():
        assert file.read_bytes() == held[f"{folder}/{file.name}"]


@pytest.mark.parametrize("key", ["USE_FSAT", "use-fast", "lable", "NO_SUCH_THING"])
def test_a_misspelt_setting_of_ours_is_an_error(demo, hook, key):
    assert f"unknown flag {key}" in hook(demo, "build_wheel", ".", {key: "1"}, expect=2).stderr


@pytest.mark.parametrize(
    ("table", "computed", "warns"),
    [
        ('dependencies = ["numpy"]', "torch>=2.10", True),
        ('dependencies = ["torch>=2.9"]', "torch>=2.10", True),
        ('dependencies = ["Torch >=2.11,<3"]', "torch>=2.10", False),
        ('dependencies = ["torch>=2.13"]', "torch==2.13.*", True),
        ('dependencies = ["torch==2.13.1"]', "torch==2.13.*", False),
        ('dynamic = ["dependencies"]', "torch==2.13.*", False),
    ],
)
def test_a_static_list_that_hides_a_requirement_gets_a_warning(
    demo, capsys, table, computed, warns
):
    demo.edit("pyproject.toml", "[project]", f"[project]\n{table}")
    resolvers.warn_of_static_lists(load(demo.root), {None: [computed]}, context().log)
    assert (computed in capsys.readouterr().err) == warns


def test_a_label_joins_a_local_version(demo):
    demo.edit("pyproject.toml", '"1.0"', '"1.0+abc"')
    labelled = packing.Metadata(Identity(label="cpu"))
    assert "\nVersion: 1.0+abc.cpu\n" in packing.core_metadata(
        load(demo.root), labelled, os.environ
    )


@pytest.mark.long
def test_a_read_only_tree_gives_a_wheel(demo, tmp_path):
    demo.rebuild()  # its build folder is there, and read-only too
    as_a_user = []
    if os.getuid() == 0:
        need("setpriv")
        as_a_user = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]

    def attempt(*arguments, expect):
        command = opforge_command(*arguments, demo.root, "--python", demo.python)
        return run(*as_a_user, *command, expect=expect, XDG_CACHE_HOME=tmp_path / "cache").output

    run("chmod", "-R", "a-w", demo.root)
    try:
        attempt("wheel", "--out", tmp_path, expect=0)
        assert "nothing compiled" in attempt("wheel", "--out", tmp_path, expect=0)
        assert "--out" in attempt("wheel", expect=2)
        assert "read-only" in attempt("rebuild", expect=2)
    finally:
        run("chmod", "-R", "u+w", demo.root)
    assert "demo/_C.so" in members(next(tmp_path.glob("*.whl")))


def test_the_projects_venv_is_the_target_unless_another_is_active(demo, own_target, monkeypatch):
    monkeypatch.setattr(sys, "prefix", sys.base_prefix)

    def chosen(**environ):
        found = target_choice.existing_target(load(demo.root), None, environ, ProbeCache())
        return found and found.python.executable

    demo.write(".venv/bin/python", "damaged")
    assert chosen() is None
    shutil.rmtree(demo.root / ".venv")
    (demo.root / ".venv").symlink_to(own_target.parents[1])
    assert chosen() == str(demo.root / ".venv/bin/python")
    assert chosen(VIRTUAL_ENV=str(demo.python.parents[1])) == str(demo.python)


def test_the_target_gets_the_build_requirements_that_are_not_the_backends(demo):
    assert requirements.for_target(load(demo.root)) == []
    more = '"Setuptools-SCM>=8", "torch==2.10", "PyYAML", "nvidia-cutlass>=4"'
    demo.edit("pyproject.toml", "requires = [", f"requires = [{more}, ")
    assert requirements.for_target(load(demo.root)) == ["PyYAML", "nvidia-cutlass>=4"]


@pytest.mark.long
def test_uv_rebuilds_a_new_project_after_an_edit_and_shares_its_link(tmp_path, own_target):
    root, site = tmp_path / "fresh", next(own_target.parents[1].glob("lib/*/site-packages"))
    opforge("init", root)
    tool = [REPOSITORY / "build_tools", *(p for p in sys.path if p.endswith("-packages"))]
    (site / "tool.pth").write_text("".join(f"{folder}\n" for folder in tool))
    (root / ".venv").symlink_to(own_target.parents[1])
    settings = root / "pyproject.toml"  # with no index, torch cannot be locked
    settings.write_text(re.sub(r"(?m)^dependencies = .*\n", "", settings.read_text()))

    def uv_builds():
        command = [sys.executable, "-m", "uv", "sync", "--offline", "--no-build-isolation"]
        command += ["--inexact", "--python", own_target]
        return "Built fresh" in run(*command, cwd=root, UV_CACHE_DIR=tmp_path / "uv").stderr

    assert uv_builds()
    opforge("rebuild", root, "--python", root / ".venv")
    assert (next(site.glob("fresh-*")) / "INSTALLER").read_text() == "uv"
    assert not uv_builds()
    (site / "__editable__.fresh.pth").write_text("# opforge outdated\n")
    assert "Try it" in opforge("rebuild", root, "--python", root / ".venv").stdout
    assert not uv_builds()
    (root / "csrc/new.h").write_text("")
    assert uv_builds()
    opforge("clean", root)
    assert uv_builds()
    assert json.loads((root / "src/fresh/_opforge.json").read_text())["libraries"]
