"""Builds that outgrow memory, one machine or one Python."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from harness import Project, context, make_environment, members, need, opforge, run
from integration.rebuilds.support import Compiler, free_port, only_sccache, serving
from opforge.release import environments
from opforge.verify import sizes

pytestmark = pytest.mark.long

SETUP_PY = """
import os, pathlib
from setuptools import Extension, setup
pathlib.Path("made.h").write_text("")
os.environ["LIBRARY_PATH"] = "/nowhere"
setup(name="parts", version="1", ext_modules=[Extension("parts", [f"{n}.cpp" for n in "abcd"])])
"""
CUDA_SETUP_PY = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
extension = CUDAExtension("parts", ["d.cpp", "k.cu"])
setup(name="parts", version="1", ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
"""


@pytest.fixture
def parts(tmp_path, target):
    project = Project(tmp_path / "parts", target)
    project.write("setup.py", SETUP_PY)
    for name in "abc":
        project.write(f"{name}.cpp", f'#include "made.h"\nint {name}() {{ return 1; }}\n')
    project.write("d.cpp", "#include <Python.h>\nPyMODINIT_FUNC PyInit_parts() { return 0; }\n")
    return project


def counts(output):
    return [*map(int, re.search(r"cache: (\d+) hits?, (\d+) miss", output).groups())]


def libraries(wheel):
    return {name: data for name, data in members(wheel).items() if name.endswith(".so")}


@pytest.mark.parametrize("kind", ["demo", "parts"])
def test_the_last_build_links_what_the_shards_have_compiled(kind, request, tmp_path):
    need("ccache")
    project, cache = request.getfixturevalue(kind), {"CCACHE_DIR": tmp_path / "cache"}
    shards = [Project(shutil.copytree(project.root, tmp_path / n), project.python) for n in "12"]
    results = [
        counts(p.opforge("wheel", "--shard", f"{p.root.name}/2", **cache).output) for p in shards
    ]
    assert all(misses and not hits for hits, misses in results)
    assert not [*tmp_path.rglob("*.whl")]
    said = project.opforge("wheel", "--out", tmp_path / "last", **cache).output
    assert counts(said) == [sum(misses for _, misses in results), 0]
    (last,) = (tmp_path / "last").iterdir()
    assert libraries(last) == libraries(shards[0].wheel(USE_CCACHE=0))


@pytest.mark.parametrize("kind", ["demo", "parts"])
def test_a_share_reaches_the_shared_cache_after_an_outage(kind, request, tmp_path):
    need("ccache", "redis-server")
    project, port = request.getfixturevalue(kind), free_port()
    shared = {"CCACHE_REMOTE_STORAGE": f"redis://127.0.0.1:{port}"}
    share, own = ("wheel", "--shard", "1/1", "--timings"), {"CCACHE_DIR": tmp_path / "own"}
    assert "could not be reached" in project.opforge(*share, **shared, **own).stderr
    with serving(port, "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""):
        assert "could not be reached" not in project.opforge(*share, **shared, **own).stderr
        project.opforge("clean")
        last = project.opforge("wheel", **shared, CCACHE_DIR=tmp_path / "last")
    assert counts(last.output)[1] == 0


@pytest.mark.parametrize("text", ["3/2", ""])
def test_a_share_that_does_not_exist(demo, text):
    assert f"'{text}' is no share" in demo.opforge("wheel", "--shard", text, expect=2).stderr


def test_another_python_compiles_only_what_reads_its_headers(parts, torch_python, tmp_path):
    need("ccache")
    other = make_environment(tmp_path / "env", torch_python)
    # It is the same Python but for its headers, which lie elsewhere and differ.
    ask = "import sysconfig; print(sysconfig.get_path('include'), end='')"
    usual = run(other, "-c", ask).stdout
    headers = shutil.copytree(usual, tmp_path / "headers")
    (headers / "patchlevel.h").write_text((headers / "patchlevel.h").read_text() + "// other\n")
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "moved.py").write_text(
        "import sysconfig\n"
        "for scheme in sysconfig._INSTALL_SCHEMES.values():\n"
        f"    scheme['include'] = scheme['platinclude'] = {str(headers)!r}\n"
        "for name in ('INCLUDEPY', 'CONFINCLUDEPY'):\n"
        f"    sysconfig.get_config_vars()[name] = {str(headers)!r}\n"
    )
    (site / "moved.pth").write_text("import moved\n")
    seen = []
    for python in (parts.python, other, parts.python):
        parts.opforge("clean")
        said = opforge("wheel", parts.root, "--python", python, CCACHE_DIR=tmp_path / "cache")
        seen.append(counts(said.output))
    assert seen == [[0, 4], [3, 1], [4, 0]]


@pytest.mark.slow
def test_another_environment_with_the_same_cuda_packages_hits(cuda_python, tmp_path):
    need("nvcc", "ccache")
    (site,), seen = Path(cuda_python).parents[1].glob("lib/*/site-packages"), []
    for name in ("one", "other"):
        run(cuda_python, "-m", "venv", "--without-pip", tmp_path / name)
        for path in site.iterdir():
            (tmp_path / name / path.relative_to(site.parents[2])).symlink_to(path)
        project = Project(tmp_path / f"{name}-checkout", tmp_path / name / "bin/python")
        project.write("setup.py", CUDA_SETUP_PY)
        project.write("d.cpp", "#include <Python.h>\nPyMODINIT_FUNC PyInit_parts() { return 0; }\n")
        project.write("k.cu", "#include <cublas_v2.h>\n__global__ void k() {}\n")
        said = project.opforge("wheel", TORCH_CUDA_ARCH_LIST="8.0", CCACHE_DIR=tmp_path / "cache")
        seen.append(counts(said.output))
    assert seen == [[0, 2], [2, 0]]


@pytest.mark.slow
@pytest.mark.parametrize("head", ["", "template <class> "], ids=["kernel", "only a template"])
def test_a_setup_pys_gpu_code_is_the_same_in_each_build(head, cuda_python, tmp_path):
    need("nvcc")
    project, made = Project(tmp_path / "parts", cuda_python), []
    project.write("setup.py", CUDA_SETUP_PY)
    project.write("d.cpp", "#include <Python.h>\nPyMODINIT_FUNC PyInit_parts() { return 0; }\n")
    instance = "template __global__ void k<int>();\n" if head else ""
    project.write(
        "k.cu", f"static __device__ int n;\n{head}__global__ void k() {{ ++n; }}\n{instance}"
    )
    for _ in range(2):
        made.append(libraries(project.wheel(TORCH_CUDA_ARCH_LIST="8.0", USE_CCACHE=0)))
        project.opforge("clean")
    assert made[0] == made[1]


@pytest.mark.slow
def test_code_for_this_processor_is_made_again_for_another(parts, tmp_path):
    need("ccache")
    Project(tmp_path, None).write("bin/grep", '#!/bin/sh\ncat "$0.answer"\n')
    (tmp_path / "bin/grep").chmod(0o755)
    variables = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "CPPFLAGS": "-mtune=native"}
    for processor in ("one", "another"):
        (tmp_path / "bin/grep.answer").write_text(processor)
        assert counts(parts.rebuild(CCACHE_DIR=tmp_path / "cache", **variables).output) == [0, 4]


@pytest.mark.parametrize("own", ["", "--compress-mode=none"])
def test_gpu_code_is_compressed_unless_the_user_chooses(demo, own):
    need("nvcc")
    if "release 12" in run("nvcc", "--version").stdout:
        pytest.skip("some drivers for CUDA 12 cannot read it")
    demo.write("csrc/kernel.cu", f'__device__ char text[] = "{"same " * 9000}";\n')
    demo.configure("libraries", "demo._C_cuda", sources=["csrc/*.cu"])
    said = demo.rebuild(USE_CUDA=1, TORCH_CUDA_ARCH_LIST="8.0", NVCC_PREPEND_FLAGS=own).output
    assert "redefinition" not in said
    code = next(demo.root.glob("src/demo/_C_cuda*.so")).read_bytes()
    assert (b"\x28\xb5\x2f\xfd" in code) == (not own)  # Zstandard's magic number


def test_a_file_that_is_always_killed_is_named_with_the_figure(demo, tmp_path):
    compiler = Compiler(tmp_path / "c++")
    (tmp_path / "c++.before").write_text('case "$command" in *answer.cpp*) kill -9 $$ ;; esac\n')
    said = demo.rebuild(expect=1, CXX=compiler.path, USE_CCACHE=0).stderr
    assert re.search(r"answer.cpp: error: it does not fit .* at [\d.]+ GiB, with [\d.]+ GiB", said)
    assert "error: memory ran out for a single compile" in said


@pytest.mark.slow
def test_ninja_starts_the_longest_compile_first(demo, tmp_path):
    compiler, log = Compiler(tmp_path / "c++"), tmp_path / "log"
    hook = f'echo "$command" >> {log}; case "$command" in *csrc/b.cpp*) sleep 2 ;; esac\n'
    (tmp_path / "c++.before").write_text(hook)
    for expected in "cb":  # by its size, until there are times
        log.write_text("")
        for name, lines in (("a", 1), ("b", 1), ("c", 999)):
            demo.write(
                f"csrc/{name}.cpp", f"int {name}() {{ return 1; }}" + f"// {expected}\n" * lines
            )
        demo.rebuild(CXX=compiler.path, USE_CCACHE=0, MAX_JOBS=1)
        assert re.search(r"csrc/(\w+).cpp", log.read_text())[1] == expected


@pytest.mark.slow
def test_with_sccache_another_architecture_compiles_only_that_one(demo, tmp_path):
    need("nvcc", "micromamba", "cuobjdump")
    program = environments.from_conda("sccache", ["sccache>=0.9"], context()) / "bin/sccache"
    kernel = "#include <thrust/complex.h>\n__global__ void fill(float* x) { *x = 1; }\n"
    demo.write("csrc/kernel.cu", kernel)
    demo.configure("libraries", "demo._C_cuda", sources=["csrc/*.cu"])
    with only_sccache(tmp_path / "sccache", program) as env:
        for names in ("8.0", "8.0;9.0"):
            run(program, "--zero-stats", **env)
            demo.rebuild(USE_CUDA=1, USE_CCACHE=1, TORCH_CUDA_ARCH_LIST=names, **env)
        stats = json.loads(run(program, "--show-stats", "--stats-format=json", **env).stdout)
    for kind in ("cache_hits", "cache_misses"):
        assert {"PTX": 1, "CUBIN": 1}.items() <= stats["stats"][kind]["counts"].items(), stats
    listed = run("cuobjdump", "--list-elf", *demo.root.glob("src/demo/_C_cuda*.so")).stdout
    assert sorted(re.findall(r"sm_\d+", listed)) == ["sm_80", "sm_90"]


@pytest.mark.slow
def test_with_sccache_thrusts_code_keeps_the_namespace_of_its_architectures(demo, tmp_path):
    """One file has an algorithm, and calls another that has only a type."""
    need("nvcc", "micromamba")
    program = environments.from_conda("sccache", ["sccache>=0.9"], context()) / "bin/sccache"
    head = "#include <thrust/complex.h>\nfloat real(thrust::complex<float> z)"
    demo.write("csrc/type.cu", head + " { return z.real(); }\n")
    body = "void fill(float* x) { thrust::fill(thrust::device, x, x + 9, real(1)); }\n"
    demo.write(
        "csrc/algorithm.cu",
        f"#include <thrust/execution_policy.h>\n#include <thrust/fill.h>\n{head};\n{body}",
    )
    demo.configure("libraries", "demo._C_cuda", sources=["csrc/*.cu"])
    with only_sccache(tmp_path / "sccache", program) as env:
        demo.rebuild(USE_CUDA=1, USE_CCACHE=1, TORCH_CUDA_ARCH_LIST="8.0", **env)
    symbols = run("nm", "-C", *demo.root.glob("src/demo/_C_cuda*.so")).stdout
    assert re.search(r"[tT] real\(thrust::\w+_SM_800_NS::complex", symbols)
    assert not re.search(r"\bcub::(?!CUB_)", symbols)


def test_sizes_by_architecture(tmp_path):
    need("nvcc")
    (tmp_path / "k.cu").write_text("__global__ void k(float* x) { *x = sinf(*x); }\n")
    codes = ("arch=compute_80,code=sm_80", "arch=compute_90,code=[sm_90,compute_90]")
    options = ["-shared", "-cudart=none", "-Xcompiler=-fPIC", *(f"-gencode={c}" for c in codes)]
    run("nvcc", *options, "k.cu", "-o", "k.so", cwd=tmp_path)
    run(sys.executable, "-m", "zipfile", "-c", "k.whl", "k.so", cwd=tmp_path)
    (library,) = sizes.of_libraries(wheel := tmp_path / "k.whl")
    assert sorted(library.architectures) == ["8.0", "9.0", "9.0+PTX"]
    assert 0 < library.architectures.total() < library.whole
    largest = library.architectures.most_common()[0][0]
    limit = (wheel.stat().st_size - 10) / 1e6
    assert sizes.remedy(wheel, limit).startswith(f"leave out the GPU code for {largest},")
    assert sizes.remedy(wheel, 0) == "make it smaller"
