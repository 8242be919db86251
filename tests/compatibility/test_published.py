"""The wheel and the index that a release published."""

import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from compatibility.stored import (
    files_in,
    losses,
    sha256,
    site_packages,
    slow_after_the_first_release,
    zipped,
)
from harness import REPOSITORY, context, members, opforge, run
from opforge.release.job_runner import FinishedJob
from opforge.release.publish.manifest import SmokeTest
from opforge.release.publish.publication import publish
from opforge.verify import smoke

MANIFEST = "releases/stored_demo-1.0/manifest.json"


@pytest.fixture(scope="module")
def wheel(release, tmp_path_factory, torch_python):
    return release.wheel(tmp_path_factory.mktemp("wheel"), torch_python)


@pytest.fixture
def index(release, wheel, tmp_path):
    sdist = tmp_path / "stored_demo-1.0.tar.gz"
    sdist.write_text("stands in for the published sources")
    return release.index(tmp_path / "index", wheel, sdist)


def install(python, index, requirement):
    """From that index alone. pip checks the hashes that it lists."""
    command = (sys.executable, "-m", "pip", "--python", python, "--isolated", "install")
    url = ("--index-url", index.as_uri(), "--disable-pip-version-check")
    run(*command, *url, "--no-deps", "--no-compile", requirement, PIP_CONFIG_FILE=os.devnull)
    return json.loads((site_packages(python) / "stored/_opforge.json").read_text())


@slow_after_the_first_release
def test_the_wheel_passes_its_smoke_test(release, wheel, target, tmp_path):
    project = release.project("stored", tmp_path / "project")
    output = opforge("smoke", wheel.parent, "--python", target, "--project", project.root).output
    assert f"{len(release.json('wheel', 'stored/_ops.json')['operators'])} operators" in output
    assert "scaled twice: 4.0" in output


def test_the_wheel_passes_its_audit(release, wheel):
    checks = release.json("index", MANIFEST)["wheels"][0]["audit"]
    result = json.loads(opforge("audit", "--json", wheel).stdout)
    then = {"format": 1, "wheel": wheel.name, "passed": True, "checks": checks, "failures": []}
    assert losses(result, then) == []


def test_the_audit_holds_the_wheel_to_its_build_record(wheel, tmp_path):
    contents = members(wheel)
    del contents["stored/include/stored/limits.h"]
    arguments = ("--json", "--max-size", "0.001", zipped(tmp_path, contents))
    result = json.loads(opforge("audit", *arguments, expect=1).stdout)
    failures = {failure["check"]: failure for failure in result["failures"]}
    assert result["passed"] is False
    assert failures.keys() == {"declared", "size"}
    assert "stored/include/stored/limits.h" in failures["declared"]["faults"][0]
    assert isinstance(failures["declared"]["fix"], str)


def test_pip_installs_from_the_index(release, index, own_target):
    installed = install(own_target, index / "cpu", "stored-demo")
    assert installed == release.json("wheel", "stored/_opforge.json")


@slow_after_the_first_release
def test_a_published_version_is_never_replaced(release, index, tmp_path):
    project, before = release.project("stored", tmp_path / "project"), files_in(index)
    error = project.opforge("release", "--builder", "host", "--out", index, expect=1).stderr
    assert "stored_demo-1.0.tar.gz is already published" in error
    assert files_in(index) == before


@slow_after_the_first_release
def test_the_release_settings_of_an_aten_project_give_the_same_wheels(release, tmp_path):
    project = release.project("modules", tmp_path / "project")
    # A published sdist ends the release after its plan, before any download.
    project.write("wheels/releases/stored_modules-2.5/stored_modules-2.5.tar.gz", "")
    result = project.opforge("release", "--builder", "host", expect=1)
    assert "already published" in result.stderr
    for label in ("torch212.cpu", "torch213.cpu", "torch213.cu130"):
        assert result.stdout.count(label) == 2  # for two Pythons
    assert "torch212.cu130" not in result.stdout


def test_publishing_keeps_the_stored_index_and_writes_the_same_entries(release, wheel, index):
    """The quick form of the next test. It calls the last stage of a release, with no build."""
    before, built = files_in(index), smoke.read(wheel)
    (then,) = json.loads(before[MANIFEST])["wheels"]
    job = SimpleNamespace(label="cpu")
    tests = [SmokeTest.from_json(stored) for stored in then["smoke"]]
    retagged = Path(shutil.copy(wheel, index.parent / wheel.name.replace("-py3-", "-py311-")))
    publish(
        index,
        index / "releases/stored_demo-1.0/stored_demo-1.0.tar.gz",
        [FinishedJob(job, retagged, built.record, then["audit"], tests)],
        revision={"commit": then["commit"], "modified": then["modified"]},
        builder=then["builder"],
        labelled=True,
        log=context().log,
    )
    old, new = json.loads((index / MANIFEST).read_text())["wheels"]
    assert old == then
    assert losses(new, then | {"file": retagged.name}) == []
    listing = "cpu/stored-demo/index.json"
    listed = json.loads((index / listing).read_text())
    assert losses(listed, json.loads(before[listing])) == []
    assert len(listed["files"]) == 2


@pytest.mark.slow
def test_later_releases_add_to_the_index(release, wheel, own_target, tmp_path):
    tool = tmp_path / "tool"
    shutil.copytree(REPOSITORY / "build_tools", tool / "build_tools")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / name, tool)
    project = release.project("stored", tmp_path / "project")
    project.edit("pyproject.toml", "git+file:///path/to/clone", tool.as_uri())
    # Another variant can join a version only if it comes from the published sdist.
    script = f"import opforge.backend as backend; backend.build_sdist({str(tmp_path)!r})"
    run(sys.executable, "-c", script, cwd=project.root, PYTHONPATH=tool / "build_tools")
    index = release.index(tmp_path / "index", wheel, tmp_path / "stored_demo-1.0.tar.gz")
    before = files_in(index)
    then = json.loads(before[MANIFEST])

    project.opforge("release", "--builder", "host", "--variant", "faster", "--out", index)
    wheels = json.loads((index / MANIFEST).read_text())["wheels"]
    assert [entry["variant"] for entry in wheels] == ["cpu", "faster"]
    assert losses(wheels[0], then["wheels"][0]) == []
    assert wheels[0]["sha256"] == sha256(wheel)
    assert wheels[1]["build"]["flags"]["USE_FASTER"] is True

    project.edit("pyproject.toml", 'version = "1.0"', 'version = "1.1"')
    project.opforge("release", "--builder", "host", "--variant", "cpu", "--out", index)
    listing = "cpu/stored-demo/index.json"
    listed = json.loads((index / listing).read_text())
    assert losses(listed, json.loads(before[listing])) == []
    assert len(listed["files"]) == 2
    assert (index / "cpu/stored-demo" / wheel.name).read_bytes() == wheel.read_bytes()
    for version in ("1.0", "1.1"):
        install(own_target, index / "cpu", f"stored-demo=={version}")
        assert (site_packages(own_target) / f"stored_demo-{version}+cpu.dist-info").is_dir()

    now = json.loads((index / "releases/stored_demo-1.1/manifest.json").read_text())
    assert now["format"] >= then.pop("format")
    del then["wheels"][0]["build"]["format"]
    then["version"], then["sdist"]["file"] = "1.1", "stored_demo-1.1.tar.gz"
    (then["wheels"][0]["file"],) = (p.name for p in index.glob("cpu/*/stored_demo-1.1+cpu-*.whl"))
    for upload in then.get("pypi", ()):
        (file,) = index.glob(f"to-pypi/stored_demo-1.1*{Path(upload['file']).suffix}")
        upload["file"] = file.name
    assert losses(now, then) == []
    assert (index / "releases/stored_demo-1.1/report.html").is_file()
