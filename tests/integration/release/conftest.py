"""A quick stand-in for the two slow stages of a release. The rest of it is real."""

import tarfile
import tomllib
from dataclasses import dataclass, field

import pytest

from harness import context, need
from loopback_github import LoopbackGitHub
from opforge.base.errors import BuildError
from opforge.release import matrix
from opforge.release.publish.manifest import SmokeTest
from opforge.workflows import release as workflow
from wheel_factory import MACHINE, OLD_SHIM, build_record, library, make_wheel


@dataclass
class StandIn:
    description = "a <stand-in>"
    fail: str | None = None
    link_flags: tuple = ()
    requires: tuple = ()
    done: list = field(default_factory=list)

    def _do(self, step):
        if step == self.fail:
            raise BuildError(f"{step} failed")
        self.done.append(step)

    def recipe(self, job):
        return self.description

    def build(self, job, sdist, config_settings, out):
        self._do(f"build {job.label}")
        with tarfile.open(sdist) as tar:
            file = tar.extractfile(f"{sdist.name.removesuffix('.tar.gz')}/pyproject.toml")
            project = tomllib.load(file)["project"]
        joint = "." if "+" in project["version"] else "+"
        label = joint + config_settings["label"] if "label" in config_settings else ""
        torch = job.torch.removeprefix("torch==").replace("*", "0")
        aten = {"abi": "aten", "min_torch": None, "torch": torch} if job.is_tied_to_torch else {}
        members = {
            "demo/_C.so": library(OLD_SHIM, flags=self.link_flags),
            "demo/_opforge.json": build_record(cuda=job.toolkit and job.toolkit.version, **aten),
        }
        name, version = project["name"].replace("-", "_"), project["version"] + label
        tag, requires = f"py3-none-linux_{MACHINE}", [job.torch if aten else "torch>=2.10"]
        make_wheel(
            out, members, name=name, version=version, tag=tag, requires=[*requires, *self.requires]
        )

    def smoke(self, job, wheel, entry, processor, _context):
        self._do(f"test {wheel.name.split('-')[1]} {entry.torch}")
        gpus = {job.toolkit.accelerator: "loaded only"} if job.toolkit else {}
        return SmokeTest(entry.python, entry.torch, processor, "avx2", "ran", gpus)


@pytest.fixture
def stand_in(monkeypatch):
    stages = StandIn()
    monkeypatch.setattr(workflow, "_builder", lambda *_: stages)
    monkeypatch.setattr(matrix, "run", stages.smoke)
    return stages


@pytest.fixture
def out(demo):
    return demo.root / "site"


@pytest.fixture
def release(demo, out, stand_in):
    environments = [{"python": "3.11", "torch": "2.10"}, {"python": "3.12", "torch": "2.13"}]
    demo.configure("release", variants={"cpu": {}, "cu130": {"cuda": "13.0"}}, matrix=environments)

    def call(**options):
        stand_in.done.clear()
        workflow.release(workflow.ReleaseRequest(demo.root, **{"out": out} | options), context())

    return call


@pytest.fixture
def github(tmp_path):
    need("gh", "git")
    with LoopbackGitHub(tmp_path / "github") as server:
        yield server
