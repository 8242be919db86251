"""Each fault leaves the last good package as it was, and the next build right."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from harness import REPOSITORY, Project, need, opforge_command, run
from integration.rebuilds.support import Compiler, compiled, tree, wait_for, write

pytestmark = pytest.mark.long

# Dies just before the Nth time that the tool changes a file or starts a program.
KILLER = """
import itertools, os, sys
sys.dont_write_bytecode = True
count = itertools.count(1)
def note(event, details):
    removes = event == "os.remove" and os.path.exists(details[0])
    acts = removes or event in ("subprocess.Popen", "os.rename")
    if acts and next(count) == int(os.environ["DIE_AT"]):
        os.kill(os.getpid(), 9)
sys.addaudithook(note)
"""


def set_answer(project, value):
    write(project.root / "csrc/include/answer.h", f"constexpr int kAnswer = {value};\n", "old")


def rebuild_command(project):
    return opforge_command("rebuild", project.root, "--python", project.python, "--no-link")


@contextmanager
def started(project):
    """A rebuild in a process group of its own, as a shell would start it."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(rebuild_command(project), start_new_session=True, **pipes) as build:
        try:
            yield build
        finally:
            with suppress(ProcessLookupError):
                os.killpg(build.pid, signal.SIGKILL)


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", str(tmp_path / "c++"))
    monkeypatch.setenv("USE_CCACHE", "0")
    return Compiler(tmp_path / "c++")


@contextmanager
def held(project, compiler, mentioning):
    """A rebuild whose compiler has written its output, and waits. Yields it and that one's pid."""
    mark = compiler.path.with_name("waiting")
    mark.write_text("")
    compiler.once("after", mentioning, f"echo $$ > {mark}; while [ -s {mark} ]; do sleep .05; done")
    with started(project) as build:
        try:
            wait_for(mark.read_text)
            yield build, int(mark.read_text())
        finally:
            mark.write_text("")


def is_running(pid):
    with suppress(OSError):
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    return False


def test_kill_9_before_each_action_of_the_tool(demo):
    demo.rebuild()
    names = tree(demo.root / "src").keys()
    command = rebuild_command(demo)
    command[3] = KILLER + command[3]
    for moment in itertools.count(1):
        set_answer(demo, moment)
        demo.write(f"csrc/new{moment}.cpp", "")  # so that CMake runs too
        result = run(*command, expect=None, DIE_AT=moment)
        if result.returncode == 0:
            break
        assert result.returncode == -signal.SIGKILL, result.output
        assert demo.call() in (42, moment)

        set_answer(demo, 42)  # back to what the records know: the case most likely to be missed
        (demo.root / f"csrc/new{moment}.cpp").unlink()
        demo.rebuild()
        assert demo.call() == 42
        assert tree(demo.root / "src").keys() == names
    assert moment > 12
    assert demo.call() == moment


def test_kill_9_between_two_libraries_leaves_no_mix_to_load(demo):
    demo.configure("libraries", "demo._D", sources=["csrc/*.cpp"], include_dirs=["csrc/include"])
    demo.rebuild()
    set_answer(demo, 1)
    command = rebuild_command(demo)
    is_second = "str(details[1]).endswith('src/demo/_D.so')"
    hook = f"lambda event, details: event == 'os.rename' and {is_second} and os._exit(9)"
    command[3] = f"import os, sys; sys.addaudithook({hook}); {command[3]}"
    run(*command, expect=9)
    load = (demo.python, "-c", "import demo._opforge as loader; loader.load()")
    assert "has files of two builds" in run(*load, cwd=demo.root / "src", expect=1).stderr
    demo.rebuild()
    run(*load, cwd=demo.root / "src")
    assert demo.call() == 1


@pytest.mark.parametrize("stage", ["answer.cpp", "-shared"], ids=["compile", "link"])
def test_ctrl_c_and_kill_9_while_a_compiler_runs(demo, compiler, stage):
    demo.rebuild()
    for value, number in enumerate((signal.SIGINT, signal.SIGTERM, signal.SIGKILL)):
        last_good = tree(demo.root / "src")
        set_answer(demo, value)
        with held(demo, compiler, stage) as (build, pid):
            if number == signal.SIGINT:
                os.killpg(build.pid, number)
            else:  # the tool alone, as the kernel does when memory runs out
                build.send_signal(number)
            if number != signal.SIGKILL:
                assert "error: interrupted" in build.stdout.read()
            assert build.wait() == (-number if number == signal.SIGKILL else 130)
            assert tree(demo.root / "src") == last_good

            set_answer(demo, 10 + value)
            demo.rebuild()
            assert demo.call() == 10 + value
            assert not is_running(pid)


def test_a_failed_compile_keeps_the_package_and_the_finished_objects(demo):
    demo.rebuild()
    last_good = tree(demo.root / "src")
    set_answer(demo, 1)
    demo.write("csrc/zz.cpp", 'const char* text = "out of memory" + undeclared;\n')
    result = demo.rebuild(expect=1, MAX_JOBS=1)
    assert f"\n{demo.root}/csrc/zz.cpp:1:" in result.output
    assert "error: the build failed" in result.output
    assert tree(demo.root / "src") == last_good
    demo.rebuild(expect=1, MAX_JOBS=1)

    demo.write("csrc/zz.cpp", "")
    done_before = set(compiled(result)) - {"csrc/zz.cpp"}
    assert done_before.isdisjoint(compiled(demo.rebuild()))
    assert demo.call() == 1


@pytest.mark.parametrize("cache", [0, 1])
@pytest.mark.parametrize("victim", ["driver", "backend"])
def test_a_compiler_killed_for_memory_is_tried_again(demo, compiler, tmp_path, victim, cache):
    if cache:
        need("ccache")
    write(tmp_path / "die", "#!/bin/sh\nkill -9 $$\n")
    (tmp_path / "die").chmod(0o755)
    if victim == "driver":
        compiler.once("before", "answer.cpp", "kill -9 $$")
    elif "clang" in run("c++", "--version").stdout:
        pytest.skip("only GCC can be told to run its backend through a wrapper")
    else:
        compiler.once("before", "answer.cpp", f'exec c++ "$@" -wrapper {tmp_path}/die')
    demo.rebuild(USE_CCACHE=cache, CCACHE_DIR=tmp_path / "cache")
    assert demo.call() == 42


def test_a_header_that_the_settings_rule_out_names_the_setting(demo):
    for header, fix in (
        ("torch/csrc/jit/api/module.h", 'abi = "aten"'),
        ("Python.h", "python-module"),
    ):
        demo.write("csrc/answer.cpp", f"#include <{header}>\n")
        assert fix in demo.rebuild(expect=1).stderr.splitlines()[-1]


def test_two_builds_take_turns(demo, compiler):
    with held(demo, compiler, "answer.cpp") as (first, _), started(demo) as second:
        assert second.stdout.readline() == "waiting for another build of demo\n"
        compiler.path.with_name("waiting").write_text("")
        assert "Built demo" in first.stdout.read()
        assert "Up to date" in second.stdout.read()
        assert (first.wait(), second.wait()) == (0, 0)
    assert demo.call() == 42


def test_a_process_that_has_the_old_library_loaded_survives(demo):
    demo.rebuild()
    script = "import ctypes, sys\nlib = ctypes.CDLL(sys.argv[1])\nwhile input(lib.answer()): pass"
    command = [sys.executable, "-S", "-c", script, demo.root / "src/demo/_C.so"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        assert user.stdout.read(2) == b"42"
        set_answer(demo, 7)
        demo.rebuild()
        assert user.communicate(b"again\n\n")[0] == b"42"
    assert (user.returncode, demo.call()) == (0, 7)


def test_a_full_disk(demo, tmp_path):
    need("unshare")
    namespace = ("unshare", "--map-root-user", "--mount")
    mount = 'mount -t tmpfs -o size=4m none "$0" && exec "$@"'
    if run(*namespace, "sh", "-c", mount, tmp_path, "true", expect=None).returncode:
        pytest.skip("needs a user namespace, to mount a small file system")
    inside = (sys.executable, __file__, demo.root, tmp_path, demo.python)
    path = f"{REPOSITORY / 'tests'}:{REPOSITORY / 'build_tools'}"
    run(*namespace, "sh", "-c", mount, tmp_path, *inside, PYTHONPATH=path)


def build_with_ever_more_room(source, disk, python):
    project = Project(shutil.copytree(source, disk / "project"), python)
    project.rebuild()
    for attempt, room in enumerate([0, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024]):
        last_good = project.call()
        set_answer(project, attempt)
        (project.root / f"csrc/new{attempt}.cpp").write_text("")
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - room * 1024))
        result = project.rebuild(expect=None)
        (disk / "filler").unlink()
        if result.returncode == 0:
            break
        assert "error: the disk is full" in result.output, result.output
        assert project.call() in (last_good, attempt)
        project.rebuild()
        assert project.call() == attempt
    assert result.returncode == 0
    assert attempt > 2
    assert project.call() == attempt


if __name__ == "__main__":
    build_with_ever_more_room(*map(Path, sys.argv[1:]))
