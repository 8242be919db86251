"""The command line: its output, its errors, and its choice of target."""

import os
import pty
import subprocess
import sys

import pytest

from harness import opforge, opforge_command, run


def test_rebuild_makes_the_package_importable_in_the_active_environment(demo, own_target):
    environment = own_target.parent.parent
    output = opforge("rebuild", cwd=demo.root, VIRTUAL_ENV=environment).output
    assert f"{own_target} (the active environment)" in output
    assert "\x1b" not in output
    script = "import demo, importlib.metadata as m; print(demo.__file__, m.version('demo'))"
    found = run(own_target, "-c", script, cwd="/").stdout
    assert found == f"{demo.root}/src/demo/__init__.py 1.0\n"
    again = opforge("rebuild", cwd=demo.root, VIRTUAL_ENV=environment).output
    assert again.splitlines()[-1].startswith("Up to date in ")

    run(sys.executable, "-m", "pip", "--python", own_target, "install", "--force-reinstall",
        "--no-deps", demo.wheel())  # fmt: skip
    opforge("rebuild", demo.root, "--python", environment)
    assert run(own_target, "-c", script, cwd="/").stdout == found

    opforge("clean", demo.root)
    assert "No module named 'demo'" in run(own_target, "-c", script, cwd="/", expect=1).stderr


def test_rebuild_installs_the_projects_scripts(demo, own_target):
    demo.edit("pyproject.toml", 'version = "1.0"', 'version = "1.0"\nscripts.greet = "demo:greet"')
    demo.write("src/demo/__init__.py", "def greet(): print('hello')")
    opforge("rebuild", demo.root, "--python", own_target)
    assert run(own_target.with_name("greet")).stdout == "hello\n"


def test_nothing_is_installed_into_a_system_python(demo, torch_python):
    script = "import sys, importlib.util as u; print(sys._base_executable); "
    script += "print(u.find_spec('torch').origin.removesuffix('/torch/__init__.py'))"
    system, site_packages = run(torch_python, "-c", script).stdout.splitlines()
    if os.path.isdir(os.path.join(os.path.dirname(system), "..", "conda-meta")):
        pytest.skip("the base interpreter is a conda environment, not a system Python")
    output = opforge("rebuild", demo.root, "--python", system, PYTHONPATH=site_packages).output
    assert f"PYTHONPATH={demo.root}/src" in output
    run(system, "-c", "import demo", cwd="/", expect=1)


def test_flags_reach_the_compiler_and_info(demo):
    demo.rebuild("-C", "USE_FAST=yes", USE_FAST="0")
    assert demo.call() == 1142
    info = demo.info("-C", "USE_FAST=1", NO_FASTER="1", MAX_JOBS="3")
    assert (info["flags"]["USE_FAST"], info["flags"]["USE_FASTER"]) == (True, False)
    assert info["origins"]["USE_FAST"] == "command line"
    assert (info["jobs"], info["origins"]["MAX_JOBS"]) == (3, "environment")
    assert "Trade accuracy for speed" in demo.opforge("info").stdout


def test_info_leaves_no_trace(demo):
    before = set(demo.root.rglob("*"))
    demo.info()
    assert "a build will install torch==" in opforge("info", demo.root).stdout
    assert set(demo.root.rglob("*")) == before


def test_debug_and_sanitizer_builds(demo):
    demo.write("csrc/extra.cpp", """
        extern "C" __attribute__((visibility("default"))) int optimized() { return
        #ifdef __OPTIMIZE__
          1 +
        #endif
          0; }
        extern "C" __attribute__((visibility("default"))) int overflow() {
          volatile int largest = __INT_MAX__;
          return largest + 1;
        }
    """)  # fmt: skip
    demo.rebuild()
    assert demo.call("optimized") == 1
    demo.rebuild(DEBUG="1", USE_UBSAN="1")
    assert demo.call("optimized") == 0
    script = f"import ctypes; ctypes.CDLL({str(demo.root / 'src/demo/_C.so')!r}).overflow()"
    assert "signed integer overflow" in demo.evaluate(script, expect=1)


def test_a_compiler_error_has_the_real_path(demo):
    demo.edit("csrc/include/answer.h", "42", "forty_two")
    output = demo.rebuild(expect=1).stderr
    assert f"{demo.root}/csrc/include/answer.h:3:" in output
    assert f"from {demo.root}/csrc/answer.cpp:1" in output
    assert (demo.root / "build/compile_commands.json").exists()


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"CXX": "no-such-c++"}, "no C++ compiler was found"),
        ({"PATH": "/nowhere", "CXX": ""}, "apt install g++"),
        ({"CXX": "false"}, "does not work as a C++ compiler"),
        ({"CXXFLAGS": "'-O1"}, "cannot read $CXXFLAGS"),
        ({"USE_FASTER": "1"}, "requires USE_FAST"),
    ],
)
def test_a_wrong_setup_exits_with_2(demo, env, expected):
    assert expected in demo.rebuild(expect=2, **env).stderr


def test_a_target_without_torch(demo, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare")
    result = opforge("rebuild", demo.root, "--python", tmp_path / "bare", expect=2)
    assert "torch is not installed" in result.stderr
    assert "no Python at" in opforge("rebuild", demo.root, "--python", "/no", expect=2).stderr


def test_a_torch_that_is_too_old(demo):
    demo.configure(min_torch="9.0")
    assert "needs torch 9.0 or newer" in demo.rebuild(expect=2).stderr


def test_a_broken_ops_yaml_exits_with_2(demo):
    demo.write("ops.yaml", "version: 1\nnamespace: demo\noperator: []\n")
    demo.configure(ops="ops.yaml")
    assert "did you mean 'operators'?" in demo.rebuild(expect=2).stderr


def test_wrong_metadata_exits_with_2(demo):
    demo.edit("pyproject.toml", 'version = "1.0"', 'version = "one"')
    assert "project.version" in demo.opforge("wheel", expect=2).stderr


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal(demo, no_color, coloured):
    screen, terminal = pty.openpty()
    command = opforge_command("info", demo.root, "--python", demo.python)
    env = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    subprocess.run(command, stdout=terminal, env=env, check=True)
    shown = os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
    assert b"demo" in shown
    assert (b"\x1b[1m" in shown) == coloured


def test_a_no_op_imports_nothing_heavy_and_starts_nothing(demo):
    demo.rebuild()
    script = f"""if True:
        import sys
        sys.path[:] = {sys.path!r}
        sys.addaudithook(lambda event, _: event == "subprocess.Popen" and sys.exit("started one"))
        from opforge.cli import main
        main(["rebuild", {str(demo.root)!r}, "--no-link", "--python", {str(demo.python)!r}])
        print({{"torch", "setuptools", "pip", "yaml", "tomlkit"}} & set(sys.modules))
    """
    assert run(sys.executable, "-S", "-c", script).stdout.endswith("set()\n")


def test_a_source_that_is_also_an_isa_source_counts_once(demo):
    demo.write("csrc/isa/kernel.cpp", "")
    demo.configure("libraries", "demo._C", isa_sources=["csrc/isa/*.cpp"])
    assert demo.info()["libraries"]["demo._C"] == ["csrc/answer.cpp", "csrc/isa/kernel.cpp"]


def test_no_tests_is_no_pass(demo, own_target):
    demo.python = own_target
    demo.write("tests/notes.txt", "")
    assert "has no tests to run" in demo.opforge("test", expect=2).stderr
