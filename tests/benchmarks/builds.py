"""Times opforge against setuptools, scikit-build-core and bare ninja, on the same sources."""

import argparse
import shutil
import sys
import sysconfig
import tempfile
import time
from functools import partial
from pathlib import Path

import chart
from contenders import REPOSITORY, TOOLS, Bench, extension_sources, trivial_sources
from timing import best_of, measure, seconds, table

OPERATORS = 8
FEW, MANY = 200, 2000


class Results:
    def __init__(self, clock):
        self.clock = clock
        self.times = {}
        """Case to {tool: seconds}."""
        self.figures = []
        """Rows of [what, value]: ratios and differences of those times, and memory."""

    def time(self, case, repeats, contenders):
        print(f"timing: {case}", file=sys.stderr, flush=True)
        samples = best_of(repeats, contenders, self.clock)
        self.times[case] = {name: getattr(sample, self.clock) for name, sample in samples.items()}
        return self.times[case]

    def note(self, what, value, unit="x"):
        shown = f"{value:.0f}" if value >= 20 else f"{value:.1f}" if value >= 3 else f"{value:.2f}"
        self.figures.append([what, shown + unit])


def editing(file, build):
    """A function that gives the file code that no cache has seen, and times the build."""

    def edit_and_build():
        file.write_text(f"{file.read_text()}[[gnu::used]] static int edit_{time.time_ns()};\n")
        return build()

    return edit_and_build


def small_extension(bench, results):
    def checkouts(name, tools):
        roots = {tool: bench.checkout(tool, name, extension_sources(OPERATORS)) for tool in tools}
        return roots, {
            tool: partial(bench.build, tool, root, CCACHE_DIR=bench.folder / f"ccache-{tool}")
            for tool, root in roots.items()
        }

    roots, builds = checkouts("first", TOOLS)
    cold = results.time("First build, cold cache", 1, builds)
    warm = results.time("Second checkout, warm cache", 1, checkouts("second", TOOLS[:-1])[1])
    idle = results.time("Nothing changed", 5, builds)
    edits = {tool: editing(roots[tool] / "csrc/kernel_0.cpp", builds[tool]) for tool in TOOLS}
    edit = results.time("One file edited", 5, edits)

    ours = idle["opforge"]
    results.note("No-op: quicker than setuptools", idle["setuptools"] / ours)
    results.note("No-op: quicker than scikit-build-core", idle["scikit-build-core"] / ours)
    results.note("No-op: peak memory", builds["opforge"]().peak_mb, " MB")
    results.note("One edit: time over bare ninja", edit["opforge"] - edit["ninja"], " s")
    results.note("Second checkout: quicker than cold", cold["opforge"] / warm["opforge"])


def many_files(bench, results):
    idle = {}
    for count in (FEW, MANY):
        builds = {}
        for tool in TOOLS[:2]:
            root = bench.checkout(tool, f"files-{count}", trivial_sources(count))
            builds[tool] = partial(
                bench.build, tool, root, USE_CCACHE=0, TORCH_NO_COMPILER_WRAPPER=1
            )
            builds[tool]()
        idle[count] = results.time(f"Nothing changed, {count:,} files", 3, builds)
    ours = idle[MANY]["opforge"]
    growth = ours / idle[FEW]["opforge"]
    results.note(f"No-op: {MANY:,} files against {FEW}", growth)
    lead = idle[MANY]["setuptools"] / ours
    results.note(f"No-op, {MANY:,} files: quicker than setuptools", lead)


def normkernels(bench, results):
    root = bench.copy_of(REPOSITORY / "extension")
    build = partial(bench.build, "opforge", root)
    build()

    def time_edit(file, note, build):
        case = f"normkernels: {file.name} edited{note}"
        return results.time(case, 1, {"opforge": editing(file, build)})["opforge"]

    one_job = {file: time_edit(file, "", build) for file in sorted(root.glob("csrc/cpu/isa/*.cpp"))}
    slowest = max(one_job, key=one_job.get)
    all_jobs = time_edit(slowest, ", default jobs", partial(build, MAX_JOBS=""))

    (bench.folder / "include_only.cpp").write_text("#include <torch/extension.h>\n")
    folders = (bench.torch / "include", bench.torch / "include/torch/csrc/api/include")
    includes = [f"-isystem{folder}" for folder in (*folders, sysconfig.get_path("include"))]
    command = ("c++", "-std=c++20", "-O3", *includes, "-c", "include_only.cpp")
    compile_it = {"c++": partial(measure, *command, cwd=bench.folder)}
    include = results.time("A file that only includes `<torch/extension.h>`", 1, compile_it)["c++"]
    for jobs, edit in (("one job", one_job[slowest]), ("default jobs", all_jobs)):
        results.note(f"Slowest kernel edit, {jobs}: quicker than that file", include / edit)


def nox_session(bench, results):
    (bench.folder / "noxfile.py").write_text(
        "import nox\n@nox.session(venv_backend='none')\ndef empty(session): pass\n"
    )
    nox = partial(measure, sys.executable, "-m", "nox", "-s", **bench.variables())
    rebuild = partial(nox, "rebuild", "--", "--python", bench.python, cwd=REPOSITORY)
    rebuild()
    sessions = {"opforge": rebuild, "an empty session": partial(nox, "empty", cwd=bench.folder)}
    idle = results.time("`nox -s rebuild` of normkernels, nothing changed", 9, sessions)
    ratio = idle["opforge"] / idle["an empty session"]
    results.note("No-op `nox -s rebuild`: against an empty session", ratio)


PARTS = {"small": small_extension, "many": many_files, "kernels": normkernels, "nox": nox_session}
CHARTED = ("Nothing changed", "One file edited", "Second checkout, warm cache")


def report(results):
    def row(case, times):
        others = [f"{name}: {seconds(t)}" for name, t in times.items() if name not in TOOLS]
        cells = [seconds(times[tool]) if tool in times else "" for tool in TOOLS]
        return [case + "".join(f" ({other})" for other in others), *cells]

    print(table(["Case", *TOOLS], [row(*item) for item in results.times.items()]), end="\n\n")
    print(table(["Measure", "Result"], results.figures))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="an interpreter with torch")
    parser.add_argument("--only", action="append", choices=PARTS, help="run just this part")
    parser.add_argument("--clock", choices=("wall", "cpu"), default="wall", help="cpu if busy")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="also draw a chart")
    arguments = parser.parse_args()
    if shutil.which("ccache") is None:
        parser.error("the benchmark needs ccache on PATH")
    results = Results(arguments.clock)
    with tempfile.TemporaryDirectory(prefix="opforge-bench-") as folder:
        bench = Bench(Path(folder), arguments.python)
        for name in dict.fromkeys(arguments.only or PARTS):
            PARTS[name](bench, results)
    report(results)
    charted = (*CHARTED, f"Nothing changed, {MANY:,} files")
    panels = {case: results.times[case] for case in charted if case in results.times}
    if arguments.chart and panels:
        clock = "CPU" if arguments.clock == "cpu" else "Wall"
        note = f"{clock} time with one job; shorter is better. Each panel has its own scale."
        arguments.chart.write_text(chart.draw(panels, "opforge", note))


if __name__ == "__main__":
    main()
