"""A ROCm variant, whose toolkit comes with an image that the project names."""

import contextlib
import tomllib

import pytest

from harness import context
from opforge.project.loading import load
from opforge.release import settings
from opforge.release.builders import cibuildwheel, container
from opforge.release.jobs import plan_jobs
from opforge.toolchain.platforms import host

IMAGE = "example.org/manylinux:rocm6.4"


@pytest.fixture
def demo(demo):
    demo.write("gpu/kernel.cu", "")
    demo.configure("libraries", "demo._gpu", sources=["gpu/*.cu"])
    return demo


def jobs(project):
    loaded = load(project.root)
    return plan_jobs(loaded, settings.read(loaded), (), context(USE_CCACHE="0"))


def test_there_is_none_unless_the_project_names_one(demo):
    demo.configure("flags", USE_ROCM=True)
    assert [(job.label, job.flags["USE_ROCM"]) for job in jobs(demo)] == [
        ("cpu", "0"),
        ("cu128", "0"),
        ("cu130", "0"),
    ]


def test_it_needs_an_image(demo):
    demo.configure("release", variants={"rocm64": {"rocm": "6.4"}})
    refusal = demo.opforge("release", expect=2).stderr
    assert "the variant rocm64 needs ROCm 6.4, which opforge cannot fetch" in refusal


def test_cibuildwheel_gets_its_image_and_bundles_nothing_of_rocm(demo, tmp_path, monkeypatch):
    variants = {"rocm64": {"rocm": "6.4", "image": IMAGE}, "cpu": {}}
    demo.configure("release", variants=variants)
    job, for_cpu = jobs(demo)
    assert (job.is_for_pypi, for_cpu.is_for_pypi) == (False, True)

    (tmp_path / "podman").symlink_to("/bin/true")
    loaded, here = load(demo.root), context(PATH=str(tmp_path), XDG_CACHE_HOME=str(tmp_path))
    monkeypatch.setattr(
        container.wheelhouse, "locked_folder", lambda *_: contextlib.nullcontext(tmp_path)
    )
    monkeypatch.setattr(container, "run_logged", lambda *_, **__: None)
    builder = container.ContainerBuilder(loaded, cibuildwheel.defaults(), "podman", ["3.11"], here)
    builder.build(job, tmp_path / "demo.tar.gz", job.flags, tmp_path)

    written = tomllib.loads((tmp_path / "cibuildwheel.toml").read_text())["tool"]["cibuildwheel"]
    own, _ = written["overrides"]  # no compiler is chosen for it
    assert own[f"manylinux-{host().machine}-image"] == IMAGE
    assert own["config-settings"].items() >= {"USE_ROCM": "1", "USE_CUDA": "0"}.items()
    assert "--exclude=libamdhip64.so*" in own["repair-wheel-command"]
    assert "libamdhip64" not in written["repair-wheel-command"]
