"""What a released sdist does on a user's machine. test_rehearsal.py has the real pip and uv."""

import hashlib
import json
import sys
import tarfile
import tomllib

import pytest

from harness import context, members, opforge, run
from opforge.package import release_note
from opforge.project import flags
from opforge.project.loading import load_settings
from opforge.release.released_wheels import variables_that_differ
from opforge.toolchain import accelerators

pytestmark = pytest.mark.long


@pytest.fixture
def out(demo):
    demo.write(".gitignore", "wheels/\nbuild/\n")
    return demo.root / "wheels"


@pytest.fixture
def unpacked(release, demo, out, github, tmp_path, target):
    """The sdist of an ATen project that has wheels for the tests' torch, and for an older one."""
    demo.configure(abi="aten")
    version = run(target, "-c", "from importlib.metadata import *; print(version('torch'))").stdout
    torch = ["2.9", ".".join(version.split(".")[:2])]
    demo.configure("release", variants={"cpu": {}}, matrix=[], torch=torch, index=github.site)
    github.push(demo.root, "v1.0")
    for version in reversed(torch):  # a job each, as in the workflow
        label = f"torch{version.replace('.', '')}.cpu"
        release(tag="v1.0", variants=(label,), out=out / label)
    opforge("publish", cwd=demo.root, **github.variables)
    github.downloads.clear()
    (sdist,) = (out / "to-pypi").iterdir()
    with tarfile.open(sdist) as tar:
        tar.extraction_filter = lambda member, _: member
        tar.extractall(tmp_path, filter="data")
    return tmp_path / "demo-1.0"


@pytest.fixture
def hook(unpacked, torch_python, tmp_path):
    """Calls the sdist's own copy of the backend, where torch is installed and no compiler works."""
    build_system = tomllib.loads((unpacked / "pyproject.toml").read_text())["build-system"]
    assert not [text for text in build_system["requires"] if "opforge" in text]
    where = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    (tmp_path / "site").mkdir()
    (tmp_path / "site/torch").symlink_to(run(torch_python, "-c", where).stdout.strip())

    def call(text, expect=0, **variables):
        path = [*build_system["backend-path"], str(tmp_path / "site")]
        script = f"import opforge.backend as backend; print(backend.{text})"
        variables |= {"PYTHONPATH": ":".join(path), "CXX": "no-such-compiler"}
        return run(sys.executable, "-P", "-c", script, cwd=unpacked, expect=expect, **variables)

    return call


def test_it_takes_the_wheel_that_fits_unless_it_must_compile(hook, unpacked, out, github, tmp_path):
    build = f"build_wheel({str(tmp_path)!r})"
    folder = hook(f"prepare_metadata_for_build_wheel({str(tmp_path)!r})").stdout.split()[-1]
    wheel = tmp_path / hook(build).stdout.split()[-1]
    (name,) = github.downloads
    assert "torch29" not in name
    assert wheel.name.startswith("demo-1.0-")
    assert members(wheel)[f"{folder}/METADATA"] == (tmp_path / folder / "METADATA").read_bytes()
    assert members(wheel)["demo/_C.so"] == members(next(out.glob(f"*/*/demo/{name}")))["demo/_C.so"]

    for asking in ({"USE_RELEASED_WHEEL": 0}, {"PIP_NO_BINARY": "other,Demo"}, {"CXXFLAGS": "-g"}):
        assert "no-such-compiler" in hook(build, expect=2, **asking).stderr
    with open(unpacked / "csrc/answer.cpp", "a") as source:
        source.write("// patched\n")
    assert "no-such-compiler" in hook(build, expect=2).stderr


def test_a_wrong_or_missing_wheel_is_an_error_and_a_missing_version_compiles(
    hook, github, tmp_path
):
    build, files = f"build_wheel({str(tmp_path)!r})", github.releases["v1.0"]["files"]
    files.update(dict.fromkeys(files, b"swapped"))
    pages = tmp_path / "pages"
    run("git", "clone", "--branch=gh-pages", github.repository, pages)
    (manifest,) = pages.glob("wheels/releases/*/manifest.json")
    record = json.loads(manifest.read_text())
    for wheel in record["wheels"]:  # the site's word does not count
        wheel["sha256"] = hashlib.sha256(b"swapped").hexdigest()
    manifest.write_text(json.dumps(record))
    github.push(pages)
    assert "is not the wheel that was released" in hook(build, expect=1).stderr
    files.clear()
    assert "USE_RELEASED_WHEEL=0" in hook(build, expect=1).stderr
    github.git("branch", "-D", "gh-pages")
    error = hook(build, expect=2).stderr
    assert "so it is compiled" in error
    assert "no-such-compiler" in error


def test_the_sdist_for_pypi_vouches_for_every_variant_so_far(release, demo, out, github):
    demo.configure(abi="aten")
    torch = ["2.9", "2.10"]
    demo.configure("release", variants={"cpu": {}}, matrix=[], torch=torch, index=github.site)
    github.push(demo.root, "v1.0")
    for label in ("torch29.cpu", "torch210.cpu"):
        release(tag="v1.0", variants=(label,))
    sdist = out / "to-pypi/demo-1.0.tar.gz"
    built = {hashlib.sha256(wheel.read_bytes()).hexdigest() for wheel in out.glob("*/demo/*.whl")}
    assert {wheel["sha256"] for wheel in release_note.source_in(sdist).wheels} == built
    before = sdist.read_bytes()
    opforge("publish", cwd=demo.root, **github.variables)
    assert sdist.read_bytes() == before


def test_a_variable_counts_if_the_build_may_read_it(tmp_path):
    names = ("WITH_AVX", "CUDA_HOME", "PATH", "DEBUG", "MAX_JOBS")
    (tmp_path / "setup.py").write_text(f"import helper; helper.read{names}")
    project, note = load_settings(tmp_path), release_note.WheelSource("", [], ["IN_A_HELPER"])
    environ = dict.fromkeys([*names, "IN_A_HELPER", "LDFLAGS", "LIBRARY_PATH", "OTHER"], "1")
    own = context()._replace(environ=environ)
    choices = flags.read(project, {}, "", accelerators.built_in_flags(), own)
    found = variables_that_differ(project, release_note.ReleaseNote("", note), choices, own)
    assert found == ["IN_A_HELPER", "LDFLAGS", "WITH_AVX"]
