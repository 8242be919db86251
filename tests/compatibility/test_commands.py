"""The commands, options, flags and sessions that scripts call. Add to these lists; never remove."""

import json
import os
import re
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from compatibility.stored import INFO, PLATFORM_NAME, losses, slow_after_the_first_release
from harness import REPOSITORY, need, opforge, opforge_command, run

CALLS = (
    "rebuild {} --python py -C DEBUG=1 -C NO_TEST=1 --explain --watch --no-link",
    "wheel {} --python py -C DEBUG=1 --explain --out folder",
    "smoke {} --python py --project . --require-gpu",
    "test {} --python py -C DEBUG=1 --explain --with one --with two -- -k name",
    "snapshot {}",
    "info {} --python py -C DEBUG=1 --json",
    "clean {} --ignored --dry-run",
    "audit {} --json --max-size 1.5",
    "release {} --variant cpu --variant cu130 --out folder --builder manylinux --engine docker",
    "release {} --builder local --engine podman --nightly --name other --no-label",
    "migrate {} --python py --dry-run",
    "rebuild {} -v --timings",
    "wheel {} --verbose --timings --platform any",
    "test {} --verbose --timings",
    "release {} --platform any --platform linux-aarch64 --tag v1.0 --list",
    "release {} --builder host --list-platforms",
    "publish {}",
)
PROJECT_SESSIONS = {
    *("rebuild", "wheel", "smoke", "release", "tests", "lint", "bench", "info", "clean"),
    "publish",
}
REPOSITORY_SESSIONS = PROJECT_SESSIONS | {"long_tests", "stress"}
DEFAULTS = {
    **dict.fromkeys(("USE_CUDA", "NO_TEST", "DEBUG", "USE_ASAN", "USE_UBSAN"), False),
    "USE_ROCM": False,
    "USE_PCH": True,
    "USE_LEAN_HEADERS": True,
    "USE_FAST": True,
    "USE_FASTER": False,
    "USE_FASTEST": False,
}


@pytest.fixture(scope="module")
def project(release, tmp_path_factory, target):
    return release.project("stored", tmp_path_factory.mktemp("commands") / "project", target)


@pytest.fixture
def modules(release, tmp_path, target):
    return release.project("modules", tmp_path / "modules", target)


def sessions(folder):
    listing = run(sys.executable, "-m", "nox", "--list", cwd=folder).stdout
    return {name: mark == "*" for mark, name in re.findall(r"(?m)^([*-]) (\w+)", listing)}


@pytest.mark.parametrize("call", CALLS)
def test_every_option_is_accepted(call, tmp_path):
    """A command gets as far as its missing file only if it understood all of the call."""
    error = opforge(*call.format("nowhere.whl").split(), cwd=tmp_path, expect=2).stderr
    assert "nowhere.whl" in error
    assert "usage:" not in error


def test_the_tool_runs_as_a_module():
    command = (sys.executable, "-P", "-m", "opforge", "--version")
    printed = run(*command, PYTHONPATH=REPOSITORY / "build_tools").stdout
    assert re.fullmatch(r"opforge \d+\.\d+\S*\n", printed)


def test_the_distribution_keeps_its_script_and_extras():
    table = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    assert table["name"] == "opforge"
    assert "opforge" in table["scripts"]
    assert table["optional-dependencies"].keys() >= {"proto", "release"}


def test_a_wrong_call_or_setting_exits_with_2(smallest):
    opforge("no-such-command", expect=2)
    smallest.opforge("info", "-C", "DEBUG=perhaps", expect=2)
    smallest.configure(no_such_key=1)
    smallest.opforge("info", expect=2)


def test_a_failed_build_exits_with_1(smallest):
    smallest.write("answer.cpp", "#error planted")
    assert "planted" in smallest.rebuild(expect=1).stderr


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM], ids=lambda sent: sent.name)
def test_an_interrupt_exits_with_130(smallest, sent):
    command = opforge_command("rebuild", "--watch", "--no-link", "--python", smallest.python)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=smallest.root, **pipes) as process:
        try:
            process.stdout.readline()  # it is under way
            process.send_signal(sent)
            process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode == 130


def test_a_closed_output_exits_with_141(smallest):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as output:
        command = opforge_command("info", smallest.root, "--python", smallest.python)
        assert subprocess.run(command, stdout=output, timeout=120).returncode == 141


def test_info_keeps_its_json(project):
    info = project.info()
    then = INFO | {
        "name": "stored-demo",
        "abi": "stable",
        "python": str(project.python),
        "flags": DEFAULTS,
        "libraries": {"stored._C": ["csrc/kernels.cpp", "csrc/level.cpp"]},
    }
    assert losses(info, then) == []
    assert info["jobs"] >= 1
    assert info["origins"].keys() >= {*DEFAULTS, "USE_CCACHE", "MAX_JOBS", "TORCH_CUDA_ARCH_LIST"}
    assert "PYTORCH_ROCM_ARCH" in info["origins"]
    assert Path(info["build_dir"]).is_relative_to(project.root / "build/opforge")


@pytest.mark.parametrize("package", ["absent", pytest.param(None, marks=pytest.mark.slow)])
def test_doctor_keeps_its_json(target, tmp_path, package):
    (tmp_path / "torch.py").write_text("raise ImportError('planted')")  # which also spares seconds
    arguments = (*filter(None, [package]), "--python", target, "--json")
    result = json.loads(opforge("doctor", *arguments, expect=1, cwd=tmp_path).stdout)
    finding = {"severity": "fault", "kind": "broken-torch", "libraries": [], "missing": []}
    then = {"format": 1, "package": package, "passed": False, "facts": {}, "findings": [finding]}
    assert losses(result, then) == []
    for key in ("subject", "problem", "found", "fix", "error"):
        assert isinstance(result["findings"][0][key], str)


@slow_after_the_first_release
def test_every_flag_can_be_set_in_every_spelling(project):
    spelled = {"NO_TEST": "1", "DEBUG": "on", "USE_ASAN": "TRUE", "USE_UBSAN": " yes "}
    spelled |= {"USE_PCH": "off", "NO_CCACHE": "1", "USE_CUDA": "no", "NO_FASTER": "false"}
    spelled |= {"NO_ROCM": "1", "USE_LEAN_HEADERS": "0"}
    expected = dict.fromkeys(DEFAULTS, True)
    expected |= dict.fromkeys(("USE_PCH", "USE_CCACHE", "USE_CUDA"), False)
    expected |= dict.fromkeys(("USE_ROCM", "USE_LEAN_HEADERS"), False)
    options = [word for name, value in spelled.items() for word in ("-C", f"{name}={value}")]
    for info in (project.info(*options, "-C", "MAX_JOBS=5"), project.info(**spelled, MAX_JOBS=5)):
        assert losses(info, {"flags": expected, "jobs": 5}) == []


def test_the_command_line_outranks_the_environment_and_that_the_settings(modules):
    info = modules.info("-C", "DEBUG=0", DEBUG=1, MAX_JOBS=3, USE_CUDA=0)
    origins = {"DEBUG": "command line", "MAX_JOBS": "environment", "NO_TEST": "pyproject.toml"}
    then = {"flags": {"DEBUG": False, "NO_TEST": True}, "jobs": 3, "origins": origins}
    assert losses(info, then) == []
    assert "modules._fallback" in info["libraries"]
    assert not info["libraries"].keys() & {"modules._extra", "modules._gpu"}


@slow_after_the_first_release
def test_the_cuda_flags_choose_the_variant_and_the_architectures(modules):
    need("nvcc")
    modules.configure(abi="stable")  # which needs no CUDA build of torch
    info = modules.info(USE_CUDA=1)
    assert re.fullmatch(r"cu\d+", info["variant"])
    assert Path(info["nvcc"]).is_file()
    assert info["cuda_archs"] == ["8.0", "9.0+PTX"]
    assert info["libraries"]["modules._gpu"] == ["csrc/fill.cu"]


def test_a_release_lists_the_platforms_that_are_not_this_machines(smallest):
    names = ["linux-x86_64", "linux-aarch64", "windows-x86_64", "any"]
    options = [word for name in names for word in ("--platform", name)]
    listed = smallest.opforge("release", *options, "--builder", "host", "--list-platforms").stdout
    assert set(json.loads(listed)) == set(names) - {PLATFORM_NAME}


def test_the_repository_keeps_its_nox_sessions():
    found = sessions(REPOSITORY)
    assert found.keys() >= REPOSITORY_SESSIONS
    assert found["rebuild"], "it is the default"


def test_a_new_project_keeps_its_nox_sessions(tmp_path):
    opforge("init", tmp_path / "my_ops", "--cuda")
    assert sessions(tmp_path / "my_ops").keys() >= PROJECT_SESSIONS
    assert list(tmp_path.glob("my_ops/csrc/*.cu"))
    for name in (".clangd", ".github/workflows/build.yml", ".github/workflows/release.yml"):
        assert (tmp_path / "my_ops" / name).is_file()
