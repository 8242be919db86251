"""`--timings`, `-v`, and what a terminal gets."""

import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

from harness import need, opforge_command
from integration.rebuilds.support import Compiler, cache_counts


def on_a_terminal(project, **variables):
    ours, theirs = pty.openpty()
    command = opforge_command("rebuild", project.root, "--python", project.python, "--no-link")
    env = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | variables
    output = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=env), suppress(OSError):
        os.close(theirs)
        while chunk := os.read(ours, 4096):
            output += chunk
    os.close(ours)
    return output.decode()


def test_timings_name_the_steps_and_write_a_timeline(demo):
    demo.write("csrc/a&b<i>.cpp", "")
    output = demo.rebuild("--timings", USE_CCACHE=0).stdout
    path = output.partition("Critical path")[2].partition("What would help")[0]
    assert re.findall(r" s  (\w+)", path) == ["compile", "link"]
    assert "Install ccache" in output
    page = (demo.root / "build/opforge/timings/index.html").read_text()
    assert "compile csrc/a&amp;b&lt;i&gt;.cpp" in page
    assert page.count('class="row critical"') == 2
    assert "No step ran" in demo.rebuild("--timings", USE_CCACHE=0).stdout


def test_verbose_shows_commands_and_timings_show_hits(demo):
    need("ccache")
    output = demo.rebuild("-v").stdout
    assert re.search(r"-O3 .* -c \S+/csrc/answer.cpp", output)
    assert re.search(r"-shared .*demo/_C.so", output)
    demo.opforge("clean")
    assert "compile csrc/answer.cpp (from the cache)" in demo.rebuild("--timings").stdout


@pytest.mark.long
def test_a_terminal_gets_colour_and_elapsed_time_and_the_plan_once(demo, tmp_path):
    compiler = Compiler(tmp_path / "c++")
    compiler.once("before", "answer.cpp", "sleep 4")
    first = on_a_terminal(demo, CXX=str(compiler.path))
    assert re.search(r"\d s: compile csrc/answer.cpp", first)
    assert "stable ABI" in first
    demo.write("csrc/answer.cpp", '#include "absent.h"')
    second = on_a_terminal(demo, CXX=str(compiler.path))
    assert "stable ABI" not in second
    assert re.search(rf"\x1b\[K{re.escape(str(demo.root))}/csrc/answer.cpp:1", second)
    assert "absent.h was not found" in second
    assert "\x1b[" not in demo.rebuild(expect=1, CXX=compiler.path).output


def test_colour_is_no_part_of_a_caches_key(demo):
    need("ccache")
    on_a_terminal(demo)
    demo.opforge("clean")
    assert cache_counts(demo.rebuild()) == (2, 0)
