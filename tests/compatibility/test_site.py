"""What a release published for a setup.py project: its wheel, its sdist, and the site on Pages."""

import json
import os
import shutil
import sys

import pytest

from compatibility.stored import described, files_in, hook, losses, releases_with, torch_values
from harness import Project, members, need, opforge, run
from loopback_github import LoopbackGitHub

pytestmark = releases_with("unchanged/site")

INDEX = "torch213.cpu/stored-unchanged"


class Version:
    """The files of one version. The release's was 4.7, and any other differs only in its number."""

    def __init__(self, release, folder, python, number):
        self.release, self.number = release, number
        self.values = torch_values(python) | {"VERSION": number}
        self.wheel = release.setup_py_wheel(folder / number, **self.values)
        self.metadata = self.wheel.with_suffix(".whl.metadata")
        (text,) = (data for name, data in members(self.wheel).items() if name.endswith("METADATA"))
        self.metadata.write_bytes(text)
        self.sdist = self.wheel.with_name(f"stored_unchanged-{number}.tar.gz")
        self.sdist.write_text("stands in for the published sources")
        self.values |= described(WHEEL=self.wheel, METADATA=self.metadata, SDIST=self.sdist)

    def output(self, into):
        """As `opforge release --tag` left it."""
        self.release.restore("unchanged/output", into, **self.values)
        shutil.copy(self.wheel, into / INDEX)
        shutil.copy(self.sdist, into / f"releases/stored_unchanged-{self.number}")
        (into / "to-pypi").mkdir()
        shutil.copy(self.sdist, into / "to-pypi")

    def pages(self, github):
        return self.release.files("unchanged/site", GITHUB=github.url, **self.values)


@pytest.fixture(scope="module")
def published(release, tmp_path_factory, target):
    return Version(release, tmp_path_factory.mktemp("published"), target, "4.7")


@pytest.fixture
def github(published, tmp_path):
    """It is the proxy for the site's address too."""
    need("git")
    with LoopbackGitHub(tmp_path / "github") as server:
        pages = Project(tmp_path / "pages", None)
        for name, text in published.pages(server).items():
            pages.write(name, text)
        server.push(pages.root)
        server.git("branch", "--move", "main", "gh-pages")
        files = (published.wheel, published.metadata, published.sdist)
        server.releases["v4.7"] = {"draft": False, "files": {f.name: f.read_bytes() for f in files}}
        yield server


def test_the_wheel_passes_its_audit(release, published):
    manifest = release.json(
        "unchanged/site", "wheels/releases/stored_unchanged-@VERSION@/manifest.json"
    )
    result = json.loads(opforge("audit", "--json", published.wheel).stdout)
    then = {"format": 1, "wheel": published.wheel.name, "passed": True, "failures": []}
    assert losses(result, then | {"checks": manifest["wheels"][0]["audit"]}) == []


@pytest.mark.slow
def test_the_wheel_passes_its_smoke_test_and_the_doctor(published, own_target):
    assert "answer: 142 100" in opforge("smoke", published.wheel, "--python", own_target).output
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        own_target,
        "install",
        "--no-index",
        "--no-deps",
        published.wheel,
    )
    result = json.loads(opforge("doctor", "unchanged", "--python", own_target, "--json").stdout)
    assert losses(result, {"package": "unchanged", "passed": True, "findings": []}) == []


@pytest.fixture
def sdist(release, make_full_environment, tmp_path):
    release.restore("unchanged/sdist", tmp_path / "stored_unchanged-4.7")
    return Project(tmp_path / "stored_unchanged-4.7", make_full_environment())


def build(sdist, github, **settings):
    out = sdist.root.parent
    arguments = {"wheel_directory": str(out), "config_settings": settings}
    wheel = out / hook(sdist, "build_wheel", variables=github.variables, **arguments)
    assert wheel.name.startswith("stored_unchanged-4.7-")
    return members(wheel)


def test_the_sdist_takes_the_published_wheel(sdist, published, github):
    package = {n: data for n, data in members(published.wheel).items() if ".dist-info/" not in n}
    assert build(sdist, github).items() >= package.items()
    assert github.downloads == [published.wheel.name]


@pytest.mark.slow
def test_the_sdist_compiles_on_request_or_once_it_is_patched(sdist, github):
    build(sdist, github, USE_RELEASED_WHEEL="0")
    sdist.edit("csrc/module.cpp", "42", "43")
    build(sdist, github)
    assert github.downloads == []


def test_publishing_keeps_the_site_and_adds_the_same_entries(
    release, published, github, target, tmp_path
):
    need("gh")
    later, clone = Version(release, tmp_path, target, "4.8"), tmp_path / "clone"
    clone.mkdir()
    github.push(clone, "v4.8")
    for version in (published, later):
        version.output(clone / "wheels" / version.number)
    uploaded = dict(github.releases["v4.7"]["files"])

    opforge("publish", cwd=clone, **github.variables)
    assert github.releases["v4.7"]["files"] == uploaded
    assert github.releases["v4.8"]["files"].keys() >= {later.wheel.name, later.sdist.name}
    assert files_in(clone / "wheels/to-pypi").keys() == {published.sdist.name, later.sdist.name}
    for version in (published, later):
        for name, text in version.pages(github).items():
            assert (now := github.page(name)) is not None, name
            if name.endswith(".json"):
                assert losses(json.loads(now), json.loads(text)) == []
        assert f"stored_unchanged-{version.number}/".encode() in github.page("wheels/index.html")

    pip = (sys.executable, "-m", "pip", "--isolated", "download", "--no-deps", "--no-cache-dir")
    index = ("--index-url", f"{github.site}/torch213.cpu", "--disable-pip-version-check")
    run(*pip, *index, "-d", tmp_path, "stored-unchanged==4.7", PIP_CONFIG_FILE=os.devnull)
    assert (tmp_path / published.wheel.name).read_bytes() == published.wheel.read_bytes()
