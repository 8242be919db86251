"""From `[tool.opforge.release]` to jobs, and from a job to what cibuildwheel makes of it."""

import os
import re
import sys
import tomllib
from dataclasses import replace

import pytest
import yaml
from cibuildwheel.environment import parse_environment

from harness import REPOSITORY, context, run
from opforge.adopt import new_project
from opforge.base.errors import ConfigError
from opforge.project.loading import load
from opforge.release import settings
from opforge.release.builders import cibuildwheel, container, engine
from opforge.release.jobs import plan_jobs
from opforge.toolchain.accelerators import ALL
from opforge.toolchain.platforms import host


def jobs(project, *chosen):
    loaded = load(project.root)
    return plan_jobs(loaded, settings.read(loaded), chosen, context())


def cells(job):
    return [(entry.python, entry.torch) for entry in job.matrix]


def test_defaults_test_the_oldest_and_the_newest(demo):
    (job,) = jobs(demo)
    assert (job.label, job.python, job.flags) == ("cpu", "3.11", {"USE_CUDA": "0"})
    assert cells(job) == [("3.11", "2.10"), ("3.13", "newest")]


def test_cuda_sources_bring_cuda_variants(demo):
    demo.write("csrc/kernel.cu", "")
    demo.configure("libraries", "demo._C", sources=["csrc/*.cpp", "csrc/*.cu"])
    found = [
        (job.label, job.toolkit and job.toolkit.version, job.flags["USE_CUDA"])
        for job in jobs(demo)
    ]
    assert found == [("cpu", None, "0"), ("cu128", "12.8", "1"), ("cu130", "13.0", "1")]
    assert [job.label for job in jobs(demo, "cu130")] == ["cu130"]
    with pytest.raises(ConfigError, match="did you mean 'cu130'"):
        jobs(demo, "cu13")


@pytest.mark.parametrize(
    ("variables", "labels"),
    [({}, ["cpu"]), ({"USE_FAST": "1"}, ["cpu", "cu128", "cu130"])],
)
@pytest.mark.parametrize(
    ("library", "keys"),
    [
        ("demo._C", {"add_when": {"USE_FAST": {"sources": ["csrc/*.cu"]}}}),
        ("demo._gpu", {"when": "USE_FAST", "sources": ["csrc/*.cu"]}),
    ],
)
def test_cuda_variants_follow_the_flags_as_a_build_does(
    demo, monkeypatch, library, keys, variables, labels
):
    demo.write("csrc/kernel.cu", "")
    demo.configure("libraries", library, **keys)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert [job.label for job in jobs(demo)] == labels


def test_a_library_for_cuda_alone_gets_no_cpu_variant(demo):
    demo.configure("libraries", "demo._C", when="USE_CUDA")
    assert [job.label for job in jobs(demo)] == ["cu128", "cu130"]


def test_a_flag_that_requires_cuda_leaves_the_variants_alone(demo, monkeypatch):
    demo.configure("flags", USE_TENSOR_CORES={"requires": "USE_CUDA"})
    demo.configure("libraries", "demo._C", add_when={"USE_CUDA": {"defines": ["WITH_CUDA"]}})
    monkeypatch.setenv("USE_TENSOR_CORES", "1")
    assert [job.label for job in jobs(demo)] == ["cpu", "cu128", "cu130"]


def test_aten_modules_are_built_for_each_torch_and_python(demo):
    demo.configure(abi="aten")
    demo.configure("libraries", "demo._C", python_module=True)
    demo.configure("release", torch=["2.12", "2.13.0"], python=["3.12", "3.11"])
    assert [(job.title, job.torch, cells(job)) for job in jobs(demo)] == [
        ("torch212.cpu-py3.11", "torch==2.12.*", [("3.11", "2.12")]),
        ("torch212.cpu-py3.12", "torch==2.12.*", [("3.12", "2.12")]),
        ("torch213.cpu-py3.11", "torch==2.13.0", [("3.11", "2.13.0")]),
        ("torch213.cpu-py3.12", "torch==2.13.0", [("3.12", "2.13.0")]),
    ]
    assert {job.label for job in jobs(demo, "torch213.cpu")} == {"torch213.cpu"}


def test_the_environment_outranks_a_variant_except_for_use_cuda(demo, monkeypatch, capsys):
    demo.configure("release", variants={"fast": {"flags": {"USE_FAST": True, "DEBUG": True}}})
    monkeypatch.setenv("NO_FAST", "yes")
    monkeypatch.setenv("USE_CUDA", "1")
    (job,) = jobs(demo)
    assert job.flags == {"USE_FAST": "0", "DEBUG": "1", "USE_CUDA": "0"}
    assert "USE_CUDA has no effect" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("table", "text"),
    [
        ({"varients": {}}, "did you mean 'variants'"),
        ({"variants": {"../up": {}}}, "lower-case letters"),
        ({"variants": {"releases": {}}}, "has another use"),
        ({"variants": {"gpu": {"cuda": "12"}}}, '"12.8"'),
        ({"variants": {"gpu": {"flags": {"USE_CUDA": True}}}}, "sets USE_CUDA"),
        ({"variants": {"gpu": {"flags": {"USE_ROCM": True}}}}, "sets USE_ROCM"),
        ({"variants": {"gpu": {"rocm": "6"}}}, '"6.4"'),
        ({"variants": {"gpu": {"rocm": "6.4", "cuda": "12.8"}}}, "both cuda and rocm"),
        ({"variants": {"a": {"flags": {"USE_FASTT": True}}}}, "did you mean 'USE_FAST'"),
        ({"matrix": [{"python": 3.1, "torch": "2.10"}]}, "must be a string"),
        ({"matrix": [{"python": "3.12", "torch": "latest"}]}, "torch cannot have 'latest'"),
        ({"index": "example.org/wheels"}, "index cannot have"),
        ({"index": "https://me:secret@example.org"}, "index cannot have"),
        ({"index": "http://localhost.example.org/wheels"}, "write https://"),
        ({"torch": ["2.13"]}, "one stable wheel serves every torch"),
    ],
)
def test_wrong_settings(demo, table, text):
    demo.configure("release", **table)
    with pytest.raises(ConfigError) as caught:
        jobs(demo)
    assert text in str(caught.value)


def fake_program(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


def test_no_engine_offers_the_host_builder(tmp_path, monkeypatch):
    fake_program(tmp_path, "docker", "echo 'no daemon' >&2; exit 1")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError) as caught:
        engine.find(None, os.environ)
    for text in ("podman: not on PATH", "docker: no daemon", "--builder host"):
        assert text in str(caught.value)
    fake_program(tmp_path, "docker", "exit 0")
    assert engine.find(None, os.environ).name == "docker"


def test_cibuildwheel_adds_a_job_to_the_projects_own_settings(demo, tmp_path):
    own = 'before-build = "./prepare"\nenvironment = { OWN = "1" }\ntest-command = "pytest"\n'
    demo.write("ci.toml", f"[tool.cibuildwheel]\n{own}")
    demo.configure("release", cibuildwheel="ci.toml")
    variables = {"WITH_SOX": "1", "SOX_ROOT": "/home/sox", "CC": "clang", "UNREAD": "1"}
    variables |= {"GH_TOKEN": "0123456789", "FLAGS": "-O2 -I/home/sox"}
    project = replace(load(demo.root), variables_read=tuple({*variables, "UNSET"} - {"UNREAD"}))
    text = cibuildwheel.for_job(
        cibuildwheel.for_project(project, settings.read(project)),
        platform=host(),
        engine="podman",
        create_args=["--volume=/a b;c:/wheels:ro"],
        image=None,
        wheelhouse="/wheels",
        environment={"OURS": "2"},
        config_settings={"TORCH_CUDA_ARCH_LIST": "8.0;9.0 12.0"},
        passed=container.variables_for_setup_py(project, variables),
        newest_gcc=ALL[0].newest_gcc("12.6"),
    )
    assert '"CCACHE_REMOTE_STORAGE", "WITH_SOX"]' in text
    demo.write("job.toml", text)
    # cibuildwheel prints the options that it resolved, then stops at an engine that fails.
    fake_program(tmp_path, "podman", "exit 1")
    output = run(
        *(sys.executable, "-m", "cibuildwheel", "--config-file", "job.toml"),
        *("--only", cibuildwheel.identifier("3.11", host())),
        cwd=demo.root,
        expect=None,
        PATH=f"{tmp_path}:{os.environ['PATH']}",
        CIBW_CACHE_PATH=tmp_path / "cache",
    ).output
    for expected in (
        "/wheels/*.whl && ./prepare",
        'OWN="1"',
        'OURS="2"',
        "/opt/rh/gcc-toolset-13/root/usr/bin:$PATH",
        "dnf install --assumeyes gcc-toolset-13-gcc-c++",
        "8.0;9.0 12.0",
        "'--volume=/a b;c:/wheels:ro'",
        f"pypa/manylinux_2_28_{host().machine}@sha256:",
        "podman not found",
    ):
        assert expected in output


@pytest.mark.parametrize("own", [None, "-L/own -Wl,-rpath=/own"])
def test_an_images_run_path_to_its_compiler_is_dropped(own):
    job = {"engine": "podman", "create_args": [], "environment": {}, "config_settings": {}}
    text = cibuildwheel.for_job({}, platform=host(), image="theirs", wheelhouse="/w", **job)
    overrides = tomllib.loads(text)["tool"]["cibuildwheel"]["overrides"]
    assigned = parse_environment(f'LDFLAGS="{overrides[-1]["environment"]["LDFLAGS"]}"')
    image = {"LDFLAGS": f"-Wl,-rpath=/opt/rh/gcc-toolset-11/root/usr/lib64 {own}"} if own else {}
    found = assigned.as_dictionary({"PATH": os.environ["PATH"], **image})
    assert found["LDFLAGS"].strip() == (own or "")


def test_cibuildwheel_alone_reads_the_settings_in_ci():
    command = (sys.executable, "-m", "cibuildwheel", "--config-file", "ci/cibuildwheel.toml")
    listed = run(*command, "--print-build-identifiers", "extension", cwd=REPOSITORY).stdout
    assert listed.split() == [cibuildwheel.identifier("3.11", host())]


def test_a_new_project_is_released_as_ours_is():
    ours = yaml.safe_load((REPOSITORY / ".github/workflows/release.yml").read_text())["jobs"]
    files = new_project.render("demo", with_gpu_kernel=False)
    theirs = yaml.safe_load(files[".github/workflows/release.yml"])["jobs"]
    for job in ("plan", "shard", "publish", "pypi"):
        assert theirs[job] == ours[job]
    assert [step for step in theirs["build"]["steps"] if step not in ours["build"]["steps"]] == []


def test_the_workflows_are_pinned_and_that_for_tags_has_no_schedule():
    ours = {
        f"ours/{path.name}": path.read_text() for path in REPOSITORY.glob(".github/workflows/*")
    }
    texts = ours | new_project.render("demo", with_gpu_kernel=True)
    used = set(re.findall(r"uses: (\S+@\S+)", "".join(texts.values())))
    moving = {action for action in used if not re.search("@[0-9a-f]{40}$", action)}
    assert not moving
    assert len(used) == len({action.partition("@")[0] for action in used})
    scheduled = {name for name, text in texts.items() if "cron:" in text}
    assert scheduled == {"ours/nightly.yml", "ours/slow.yml", ".github/workflows/nightly.yml"}
