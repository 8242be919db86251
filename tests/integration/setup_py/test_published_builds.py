"""Published projects, built by their own setup.py with real compilers, installed and run.

It takes about an hour on two cores.
"""

import json
from pathlib import Path

import pytest

import machine_code
from harness import PROJECTS, Project, compile_notes, make_environment, members, need, run
from integration.rebuilds.support import Compiler
from real_projects import pip, unpack_from_index

pytestmark = pytest.mark.slow

# Each with what it imports beside torch.
WITH_CUDA = {
    "diso==0.1.4": [],
    "torch-discounted-cumsum==1.1.0": [],
    "torch-linear-assignment==0.1.0rc0": ["scipy"],
    "torchsort==0.1.10": [],
}
FOR_THE_CPU = {
    "inplace-abn==1.1.0": [],
    "torch-scatter==2.1.2": [],
    "torch-spline-conv==1.2.2": [],
    "torchlpc==0.7.2": ["numba"],
}
VARIABLES = {"TORCH_CUDA_ARCH_LIST": "8.0", "TLA_BUILD_LEGACY_CUDA": "1"}


@pytest.fixture(params=WITH_CUDA | FOR_THE_CPU)
def requirement(request):
    return request.param


@pytest.fixture
def project(requirement, request, tmp_path):
    uses_cuda = requirement in WITH_CUDA
    need(*["nvcc", "cuobjdump"] * uses_cuda)
    torch_python = request.getfixturevalue("cuda_python" if uses_cuda else "torch_python")
    python = make_environment(tmp_path / "env", torch_python)
    return Project(unpack_from_index(requirement, tmp_path / "project"), python)


def test_it_builds_loads_and_gives_right_results(requirement, project):
    uses_cuda, python = requirement in WITH_CUDA, project.python
    wheel = project.wheel(USE_CUDA=int(uses_cuda), **VARIABLES)
    libraries = {name: data for name, data in members(wheel).items() if name.endswith(".so")}
    assert any(b".nv_fatbin" in data for data in libraries.values()) == uses_cuda

    run(*pip(python), "install", "--no-deps", wheel)
    if others := (WITH_CUDA | FOR_THE_CPU)[requirement]:
        run(*pip(python), "install", *others)
    name = requirement.partition("==")[0]
    run(python, PROJECTS / "real_results.py", name, *libraries, cwd="/")


def test_lean_headers_change_no_machine_code(requirement, project, tmp_path):
    """Without optimization, each choice of an overload shows, and no choice of the inliner."""
    # GCC also drops the cleanup after a call that it has already seen not to throw.
    compiler = Compiler(tmp_path / "c++", "-O0 -g0 -fno-nothrow-opt -ffunction-sections")
    variables = VARIABLES | {"USE_CUDA": int(requirement in WITH_CUDA), "CXX": compiler.path}

    def objects(**flags):
        project.opforge("clean")
        project.wheel(**variables, **flags)
        folder = Path(project.info(**variables, **flags)["build_dir"])
        listed = json.loads((folder / "compile_commands.json").read_text())
        notes = [
            note["headers"]
            for note in compile_notes(project, **variables).values()
            if "headers" in note
        ]
        return {i["file"]: machine_code.own_functions(i["output"]) for i in listed}, notes

    whole, _ = objects(USE_LEAN_HEADERS=0)
    lean, notes = objects()
    assert any("lean" in str(note) for note in notes)
    assert any(lean.values())
    # The whole headers bring more functions, which only their own code calls.
    for file, functions in lean.items():
        differing = [name for name, code in functions.items() if whole[file].get(name) != code]
        assert not differing, f"{file}: {differing}"
    print(f"{requirement}: {sum(map(len, lean.values()))} functions agree; headers: {notes}")
