"""An accelerator that opforge does not know gets through every stage by the interface alone."""

import json
from pathlib import Path

import pytest

from harness import context
from imagined_machine import GCC, plan_for, torch
from opforge.base.errors import ConfigError
from opforge.codegen import edges
from opforge.compile.cmake import lists
from opforge.inputs.probe_cache import ProbeCache
from opforge.package.record import BuildRecord
from opforge.plan import report
from opforge.project import flags
from opforge.project.loading import load
from opforge.release import settings
from opforge.release.jobs import plan_jobs
from opforge.toolchain import accelerators, provided_libraries, survey
from opforge.toolchain.accelerators.interface import Accelerator, Toolkit


class Abacus(Accelerator):
    name, title, flag, compiler_name = "abacus", "Abacus", "USE_ABACUS", "beadcc"
    architectures_option, source_suffixes = "ABACUS_FRAMES", (".cu",)
    dispatch_key, torch_version_name, language = "XPU", "beads", "BEADS"
    cmake_file = Path("abacus.cmake")
    build_variables = variables_hidden_from_cmake = ("BEADSFLAGS",)
    torch_libraries, runtime_libraries = ("libtorch_abacus.so*",), ()
    driver_libraries = {"the frame": ("libframe.so*",)}  # noqa: RUF012

    def locate_compiler(self, target, environ):
        return "/abacus/beadcc"

    def inspect(self, compiler, cxx, environ, cache):
        return Toolkit(self, compiler, cxx.command[0], "/abacus", "1.2", "id", ["oak", "ash"])

    def find_local_gpus(self, environ, cache):
        return []

    def wheel_architectures(self, toolkit):
        return tuple(toolkit.architectures)

    def variant(self, version):
        return f"abacus{version.replace('.', '')}"

    def project_options(self, settings):
        return ()

    def compile_options(self, architectures, host_options, *, uses_aten):
        return [f"--frame={name}" for name in architectures]

    def defines(self, *, uses_aten):
        return ["USE_BEADS"]

    def cmake_variables(self, toolkit, variables):
        return {"CMAKE_BEADS_COMPILER": toolkit.compiler}

    def release_versions(self, *, uses_aten):
        return ["1.2"]


Abacus.__abstractmethods__ = frozenset()  # the rest would need a real toolkit
ABACUS = Abacus()


@pytest.fixture
def project(project, monkeypatch):
    monkeypatch.setattr(accelerators, "ALL", (*accelerators.ALL, ABACUS))
    project.write("gpu/kernel.cu", "")
    project.write("ops.yaml", "")
    project.configure(ops="ops.yaml")
    project.configure("libraries", "demo._gpu", sources=["gpu/*.cu"])
    return project


def surveyed(project, given, **torch_versions):
    loaded = load(project.root)
    choices = flags.read(loaded, given, "command line", accelerators.built_in_flags(), context())
    target = plan_for(project, target_torch=torch(**torch_versions)).target
    return survey.survey(loaded, choices, target, survey.Compilers(GCC, None), {}, ProbeCache())


@pytest.fixture
def plan(project):
    toolkit = surveyed(project, {}, beads="1.2").toolkit
    return plan_for(project, "wheel", toolkit=toolkit, variables={"BEADSFLAGS": "--fast"})


def test_its_flag_follows_torch_unless_it_is_set(project):
    assert surveyed(project, {}).toolkit is None
    assert surveyed(project, {"USE_ABACUS": "0"}, beads="1.2").toolkit is None
    assert surveyed(project, {"USE_ABACUS": "1"}).toolkit.accelerator is ABACUS


def test_a_build_is_for_one_accelerator(project):
    with pytest.raises(ConfigError, match="USE_CUDA and USE_ABACUS are both on"):
        surveyed(project, {"USE_CUDA": "1", "USE_ABACUS": "1"})


def test_the_plan_and_the_cmake_project(plan):
    shown, text = report.as_json(plan), lists.render(plan)
    assert (shown["variant"], shown["abacus_archs"]) == ("abacus12", ["oak", "ash"])
    assert (shown["beadcc"], shown["nvcc"], shown["cuda_archs"]) == ("/abacus/beadcc", None, [])
    assert "project(extension LANGUAGES CXX BEADS)" in text
    assert "-DUSE_BEADS --frame=oak --frame=ash --fast" in text
    assert '_opforge_use_abacus("demo._gpu")' in text
    assert edges.generated_sources(plan.libraries[1]) == ["ops/register_xpu.cpp"]


def test_the_build_record(plan):
    record = BuildRecord.of(plan, "demo", ["demo/_gpu.so"], None)
    stored = json.loads(record.as_bytes())
    assert (stored["abacus"], stored["cuda"]) == ("1.2", None)
    assert [item["abacus_only"] for item in stored["libraries"]] == [False, True]
    assert BuildRecord.from_json(stored) == record


def test_the_release_and_the_audit(project):
    loaded = load(project.root)
    (job,) = plan_jobs(loaded, settings.read(loaded), ["abacus12"], context())
    assert job.flags == {"USE_CUDA": "0", "USE_ABACUS": "1"}
    assert {"libtorch_abacus.so*", "libframe.so*"} <= set(provided_libraries.patterns())
