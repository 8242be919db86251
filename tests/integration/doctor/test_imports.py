"""`opforge doctor PACKAGE` on packages that opforge did not build, each with a real fault."""

import json
import os
import re
import shlex
import shutil
import sysconfig
from pathlib import Path

import pytest

from faulty import (
    FAULTS,
    GONE_FROM_TORCH,
    NEW_STRINGS,
    compile_library,
    using,
    write_distribution,
    write_torch,
)
from harness import opforge
from opforge.doctor import interpreter

SWALLOWS = """
import torch
try: torch.ops.load_library(__path__[0] + '/_C.so')
except OSError: pass
"""
SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")


def at_load(statement):
    source = f"__attribute__((constructor)) static void start(void) {{ {statement}; }}"
    return lambda path: compile_library(path, f"#include <signal.h>\n#include <unistd.h>\n{source}")


@pytest.mark.parametrize("name", FAULTS)
def test_each_cause_is_told_apart(site, name):
    write_torch(site.folder, **FAULTS[name].torch)
    site.package(FAULTS[name].build)
    assert site.evaluate(expect=None).returncode != 0
    text = "{problem}\nfound: {found}\n{fix}".format(**site.fault(FAULTS[name].kind))
    assert [part for part in FAULTS[name].texts if part not in text] == [], text


def test_the_command_its_report_and_its_exit_status(site):
    command = ("doctor", "pkg", "--python", site.python)
    site.package()
    assert "works, and loads 1 compiled file" in opforge(*command, **site.variables).stdout
    site.package(using(GONE_FROM_TORCH))
    output = opforge(*command, expect=1, **site.variables).output
    assert "torch     2.13.0+cpu, a CPU build" in output
    assert "fault [other-torch] pkg/_C.so: it was built for another release of torch" in output
    report = json.loads(opforge(*command, "--json", expect=1, **site.variables).stdout)
    assert not report["passed"]
    (finding,) = report["findings"]
    assert finding["missing"] == ["at::_ops::_pad_enum::call(at::Tensor const&, long)"]
    assert "opforge audit" in opforge("doctor", "pkg-1.0-py3-none-any.whl", expect=2).stderr
    assert "no working Python" in opforge("doctor", "--python", "/bin/false", expect=2).stderr


@pytest.mark.parametrize("init", ["", SWALLOWS, f"{SWALLOWS}raise RuntimeError('no operator')"])
def test_a_fault_that_the_import_does_not_show(site, init):
    site.package(using(GONE_FROM_TORCH), init)
    site.fault("other-torch")


def test_every_fault_of_every_library_is_listed_once(site):
    source = f"void {GONE_FROM_TORCH}(void), PyErr_Clear(void);"
    source += f"void *pointers[] = {{{GONE_FROM_TORCH}, PyErr_Clear}};"
    site.package(using(library="libabsent.so.3", more=source))
    using(GONE_FROM_TORCH)(site.folder / "pkg/image.so")
    using(library="libc.so.6", version="GLIBC_2.99")(site.folder / "pkg/video.so")
    found = site.ask()
    assert [item["kind"] for item in site.report["findings"]] == [*found]
    assert found.keys() == {"missing-library", "other-torch", "old-glibc"}
    assert found["other-torch"]["libraries"] == ["pkg/_C.so", "pkg/image.so"]


def test_libraries_that_a_package_can_do_without_are_no_fault(site):
    site.package()
    using(library="libc10_cuda.so")(site.folder / "pkg/_gpu.so")
    using(library="libavcodec.so.1")(site.folder / "pkg/_C4.so")
    compile_library(site.folder / "pkg/_C.cpython-37m-x86_64-linux-gnu.so", "")
    assert site.ask() == {}
    using(library="libabsent.so.3")(site.folder / "pkg/_extra.so")
    assert site.ask()["missing-library"]["severity"] == "warning"


def test_a_library_that_the_import_never_reached_is_tried_with_its_helpers(site):
    site.package(using(GONE_FROM_TORCH))
    using(library="libhelper.so")(site.folder / "pkg/_video.so")
    using("decode", "libavcodec.so.1", more="void used(void) {}")(site.folder / "pkg/libhelper.so")
    site.fault("other-torch")
    (warning,) = site.report["findings"][1:]
    assert (warning["subject"], warning["missing"]) == ("pkg/_video.so", ["libavcodec.so.1"])


def test_a_module_whose_initialization_fails(site):
    source = """void PyErr_SetString(void*, const char*); extern void* PyExc_ImportError;
    void* PyInit__C(void) { PyErr_SetString(PyExc_ImportError, "no licence"); return 0; }"""
    site.package(lambda path: compile_library(path, source), "from . import _C")
    assert site.fault("load-failure")["error"] == "no licence"


def test_the_fix_for_a_library_that_is_loaded_too_late_works(site):
    source = """__thread char big[1 << 16] __attribute__((tls_model("initial-exec")));
    char* get(void) { return big; }"""
    site.package(lambda path: compile_library(path, source))
    (library,) = re.findall(r"LD_PRELOAD=(.+)", site.fault("loaded-too-late")["fix"])
    site.evaluate(LD_PRELOAD=shlex.split(library)[0])


def test_a_module_beside_the_package_and_a_distribution_of_another_name(site):
    site.write("pkg/__init__.py", "import torch, pkg_native")
    using(GONE_FROM_TORCH)(site.folder / f"pkg_native{SUFFIX}")
    info = write_distribution(site.folder, "fast-things", "1.0", "torch==2.5.1", folder="pkg")
    with (info / "RECORD").open("a") as listed:
        listed.write(f"pkg_native{SUFFIX},,\n")
    finding = site.fault("other-torch", "fast-things")
    assert finding["subject"] == f"pkg_native{SUFFIX}"
    pip = f"pip --python {site.python} install"
    assert finding["fix"] == (
        f"{pip} torch==2.5.1; or, to keep this torch, {pip} fast-things torch==2.13.0"
    )
    assert site.fault("not-installed", "fast-thigns")["fix"] == "did you mean 'fast-things'?"


def test_a_folder_of_that_name_is_no_package(site):
    Path("pkg").mkdir()
    site.fault("not-installed")


def test_a_package_in_a_namespace(site):
    site.write("space/pkg/__init__.py", SWALLOWS)
    using(GONE_FROM_TORCH)(site.folder / "space/pkg/_C.so")
    write_distribution(site.folder, "space-pkg", "1.0", folder="space/pkg")
    for name in ("space.pkg", "space-pkg"):
        assert site.fault("other-torch", name)["subject"] == "space/pkg/_C.so"


def test_a_requirement_that_rules_out_this_torch(site):
    site.package()
    write_distribution(site.folder, "pkg", "1.0", "torch>=2.14")
    assert site.fault("other-torch")["problem"] == "it requires torch>=2.14"
    write_torch(site.folder, "2.14.0.dev20300101")
    assert site.ask() == {}


def test_a_module_of_another_python(site):
    site.write("pkg/__init__.py", "from . import _C")
    compile_library(site.folder / "pkg/_C.cpython-37m-x86_64-linux-gnu.so", "")
    assert site.fault("other-python")["problem"] == "it was built for Python 3.7"


def test_a_library_that_was_installed_and_is_gone(site):
    site.package()
    write_distribution(site.folder, "pkg", "1.0")
    (site.folder / "pkg/_C.so").unlink()
    assert "--force-reinstall" in site.fault("missing-file")["fix"]


@pytest.mark.parametrize(
    ("statement", "kind", "problem"),
    [
        ("raise(SIGSEGV)", "crash", "it kills Python with SIGSEGV"),
        ("_exit(3)", "crash", "it ends Python with the exit status 3"),
        ("raise(SIGILL)", "other-instructions", "instructions that this processor lacks"),
    ],
)
def test_a_crash_does_not_hide_the_other_faults(site, statement, kind, problem):
    site.package(at_load(statement))
    using(library="libabsent.so.3")(site.folder / "pkg/other.so")
    found = site.ask()
    assert found.keys() == {kind, "missing-library"}
    assert found[kind]["subject"] == "pkg/_C.so"
    assert problem in found[kind]["problem"]


def test_a_crash_in_python_code_says_where(site):
    site.package(init="import os\nprint('last words', flush=True)\nos.abort()")
    error = site.fault("crash")["error"]
    assert "last words" in error
    assert 'pkg/__init__.py", line 3' in error


def test_an_import_that_never_ends(site, monkeypatch):
    monkeypatch.setattr(interpreter, "TIMEOUT_SECONDS", 2)
    site.package(init="import time\ntime.sleep(600)")
    assert 'pkg/__init__.py", line 2' in site.fault("hang")["error"]


@pytest.mark.parametrize("waits", [True, False])
def test_an_import_that_compiles_gets_to_clean_up(site, monkeypatch, waits):
    monkeypatch.setattr(interpreter, "TIMEOUT_SECONDS", 2)
    site.program("compiler", "trap 'rm half.o; exit 1' INT; touch half.o; sleep 600")
    init = f"""
import os, subprocess, threading, time
def build():
    open("lock", "x").close()
    try:
        subprocess.run("compiler")
    finally:
        os.remove("lock")
threading.Thread(target=build).{"run" if waits else "start"}()
while not os.path.exists("half.o"):
    time.sleep(0.01)
"""
    site.package(init=init)
    found = site.ask()
    assert os.listdir() == []
    assert "it may compile" in found["hang"]["fix"] if waits else "hang" not in found


def test_faults_of_python_code(site):
    site.package(init="import yaml_ish")
    write_distribution(site.folder, "pkg", "1.0", "yaml-ish>=2")
    assert site.fault("missing-module")["fix"].endswith("install 'yaml-ish>=2'")
    site.package(init="import torch._six")
    found = site.fault("other-torch")
    assert "torch._six, which this torch lacks" in found["problem"]
    assert "install --upgrade pkg" in found["fix"]
    site.package(init="\nraise SystemExit('no licence')")
    assert re.search(r"no licence\nat .*__init__.py, line 2", site.fault("import-error")["error"])


def test_no_torch_or_a_broken_one(site):
    site.package(using(library="libc10.so"))
    (site.folder / "torch/lib/libc10.so").write_text("")
    assert "libc10.so: file too short" in site.fault("broken-torch")["error"]
    site.write("torch/__init__.py", "import os; os.abort()")
    assert "SIGABRT" in site.fault("broken-torch")["problem"]
    shutil.rmtree(site.folder / "torch")
    assert site.fault("no-torch")["fix"].endswith("install torch")


def test_the_fix_for_a_library_in_another_folder_works(site):
    site.package(using(library="libelsewhere.so.1"))
    compile_library(site.folder / "vendor/lib/libelsewhere.so.1", "void used(void) {}")
    (folder,) = re.findall(r"add (.+) to LD_LIBRARY_PATH", site.fault("missing-library")["fix"])
    site.evaluate(LD_LIBRARY_PATH=folder)


def test_the_fix_for_too_old_a_library_works(site, tmp_path):
    name = "libstdc++.so.7"
    site.package(using(library=name, version="GLIBCXX_3.4.99"))
    for folder, version in ((tmp_path / "old", "3.4.1"), (site.folder / "new/lib", "3.4.99")):
        script = site.write("versions", f"GLIBCXX_{version} {{ global: *; }};")
        options = (f"-Wl,-soname,{name}", f"-Wl,--version-script={script}")
        compile_library(folder / name, "void used(void) {}", *options)
    site.variables["LD_LIBRARY_PATH"] = str(tmp_path / "old")
    (newer,) = re.findall(r"LD_PRELOAD=(.+),", site.fault("old-libstdc++")["fix"])
    site.evaluate(LD_PRELOAD=shlex.split(newer)[0])


def test_the_fixes_for_a_library_that_does_not_reach_torch_work(site):
    site.package(using(NEW_STRINGS))
    (call,) = re.findall(r"ctypes.CDLL\(.*\)", site.fault("not-linked")["fix"])
    site.evaluate(f"import ctypes, torch; {call}; import pkg")
    init = "import ctypes; ctypes.CDLL(__path__[0] + '/_C.so')"
    site.package(using(NEW_STRINGS, "libc10.so"), init)
    assert "`import torch` before" in site.fault("torch-not-imported")["fix"]
    site.evaluate("import torch, pkg")


def test_a_source_tree_that_hides_the_installed_copy(site, monkeypatch):
    site.package()
    tree = Path(shutil.copytree(site.folder / "pkg", "pkg")).absolute()
    assert site.ask()["hidden-by-source-tree"]["severity"] == "warning"
    (tree / "_C.so").unlink()
    site.evaluate(expect=1)
    finding = site.fault("hidden-by-source-tree")
    assert f"{tree} hides" in finding["problem"]
    assert finding["fix"] == "start Python in another folder"
    assert [*tree.iterdir()] == [tree / "__init__.py"]

    monkeypatch.chdir("/")
    assert site.ask() == {}
    site.package(using(GONE_FROM_TORCH))
    found = site.ask(PYTHONPATH=f"{tree.parent}:{site.folder}")
    assert found["hidden-by-source-tree"]["fix"] == f"remove {tree.parent} from PYTHONPATH"
    assert "other-torch" in found


def test_a_library_for_windows_counts_only_where_it_is_the_one_needed(site):
    site.write("pkg/_C.pyd", "MZ" + 100 * "\0")
    site.write("pkg/__init__.py", "")
    assert not site.ask()
    site.write("pkg/__init__.py", "from . import _C")
    assert "built for Windows" in site.fault("other-processor")["problem"]


def test_a_needed_library_that_lies_deep_in_the_package(site):
    site.package(using(library="libdeep.so"))
    folder = site.write("pkg/native/libs/notes.txt", "").parent
    compile_library(folder / "libdeep.so", "void used(void) {}")
    assert site.fault("missing-library")["fix"] == f"add {folder} to LD_LIBRARY_PATH"
    site.evaluate(LD_LIBRARY_PATH=folder)


def test_a_script_that_is_called_torch(site):
    site.package()
    Path("torch.py").write_text("")
    assert "torch.py is imported in its place" in site.fault("broken-torch")["problem"]


@pytest.mark.parametrize("name", ["random", "json"])
def test_a_script_that_hides_a_standard_module(site, name):
    site.package(init=f"from {name} import __all__")
    (script := Path(f"{name}.py")).write_text("")
    assert f"{script.resolve()} is imported" in site.fault("hidden-module")["problem"]
    script.rename("mine.py")
    assert not site.ask()


def test_a_missing_requirement_is_named_though_its_module_has_another_name(site):
    site.package(init="import yaml")
    write_distribution(site.folder, "pkg", "1.0", "PyYAML>=6", "torch", "extra; extra == 'a'")
    assert site.fault("missing-module")["fix"].endswith("install 'PyYAML>=6'")


def test_a_missing_requirement_of_torch_needs_no_new_torch(site):
    site.package()
    site.write("torch/__init__.py", "import sympy")
    finding = site.ask()["broken-torch"]
    assert "imports sympy" in finding["problem"]
    assert "--force-reinstall" not in finding["fix"]


@pytest.mark.parametrize(
    ("error", "version", "fix"),
    [
        ("numpy.dtype size changed", "2.1.0", "'numpy<2'"),
        ("numpy.core.multiarray failed to import", "1.21.0", "--upgrade"),
        ("`np.float_` was removed in the NumPy 2.0 release", "2.1.0", "'numpy<2'"),
    ],
)
def test_a_package_for_another_numpy(site, error, version, fix):
    site.package(init=f"raise ValueError({error!r})")
    write_distribution(site.folder, "numpy", version)
    assert fix in site.fault("other-numpy")["fix"]
