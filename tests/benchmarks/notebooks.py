"""Times opforge.jit against torch's `load_inline`, and calls of the modules that they give."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import yaml
from timing import measure, seconds, table

TESTS = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(TESTS), str(TESTS.parent / "build_tools")]

import real_projects  # noqa: E402

# It prints the seconds of each load, from the import on, and then those of one call.
SCRIPT = """
import importlib, json, sys, time, timeit, torch

CXX = '''
at::Tensor scaled(at::Tensor x) {
  TORCH_CHECK(x.is_contiguous(), "x must be contiguous");
  at::Tensor y = torch::empty_like(x);
  const float* from = x.data_ptr<float>();
  float* to = y.data_ptr<float>();
  for (int64_t i = 0, count = x.numel(); i < count; ++i) to[i] = FACTOR * from[i];
  return y;
}'''
CUDA = '''
__global__ void scale(const float* x, float* y) { y[threadIdx.x] = FACTOR * x[threadIdx.x]; }
at::Tensor scaled(at::Tensor x) {
  at::Tensor y = torch::empty_like(x);
  scale<<<1, x.numel()>>>(x.data_ptr<float>(), y.data_ptr<float>());
  return y;
}'''
tool, language, *factors = sys.argv[1:]
sys.path.append(factors.pop())
times = []
for factor in factors:
    sources = [CXX] if language == "c++" else ["at::Tensor scaled(at::Tensor x);", CUDA]
    sources = [text.replace("FACTOR", factor) for text in sources]
    started = time.perf_counter()
    module = importlib.import_module(tool).load_inline("timed", *sources, functions=["scaled"])
    times.append(time.perf_counter() - started)
if language == "c++":
    x = torch.ones(8)
    assert module.scaled(x)[0] == int(factors[-1])
    times.append(min(timeit.repeat(lambda: module.scaled(x), number=10_000, repeat=9)) / 10_000)
print(json.dumps(times))
"""
TOOLS = {"torch": "torch.utils.cpp_extension", "opforge": "opforge.jit"}


def timed(tool, python, folder, language, *factors):
    variables = real_projects.own_build_variables() | real_projects.with_nvidias_headers(python)
    variables["PATH"] += os.pathsep + os.environ["PATH"]
    variables |= {"PYTHONPATH": TESTS.parent / "build_tools", "TORCH_CUDA_ARCH_LIST": "8.0"}
    variables |= {"XDG_CACHE_HOME": folder / tool, "CCACHE_DIR": folder / "ccache"}
    dependencies = Path(yaml.__file__).parents[1]
    words = [python, "-c", SCRIPT, TOOLS[tool], language, *factors, dependencies]
    times = json.loads(measure(*words, **variables).output.splitlines()[-1])
    print(tool, language, times, flush=True)
    return times


def row(title, theirs, ours):
    return title, seconds(theirs), seconds(ours), f"{theirs / ours:.1f}x"


def rows_of(python, folder, language, edits):
    """An edit is the median of several in one process, as in a notebook."""
    theirs, ours = (timed(tool, python, folder, language, *range(edits + 1)) for tool in TOOLS)
    yield row(f"{language}: first call ever, empty caches", theirs[0], ours[0])
    medians = (sorted(times[1 : edits + 1])[edits // 2] for times in (theirs, ours))
    yield row(f"{language}: after an edit", *medians)
    if language == "c++":
        micros = (f"{times[-1] * 1e6:.1f} us" for times in (theirs, ours))
        yield "A call with one small tensor", *micros, f"{theirs[-1] / ours[-1]:.1f}x"
        # torch gives an edited module another name, so only the first is still known to it.
        runs = [[timed(tool, python, folder, language, 0)[0] for tool in TOOLS] for _ in range(4)]
        yield row("Nothing changed, in a new process", *map(min, zip(*runs, strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="an interpreter with torch")
    parser.add_argument("--cuda-python", default=os.environ.get("OPFORGE_TEST_CUDA_PYTHON"))
    parser.add_argument("--edits", type=int, default=5)
    arguments, rows = parser.parse_args(), []
    for language, python in (("c++", arguments.python), ("CUDA", arguments.cuda_python)):
        with tempfile.TemporaryDirectory(prefix="opforge-bench-") as scratch:
            rows += rows_of(python, Path(scratch), language, arguments.edits) if python else ()
    print(table(("Case", "torch", "opforge", "Quicker by"), rows))


if __name__ == "__main__":
    main()
