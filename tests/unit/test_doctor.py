"""What `doctor` concludes from what it saw. No package is imported, and nothing is compiled."""

import io
import signal
import struct
import sys
from pathlib import Path

import pytest

from faulty import write_distribution
from opforge.base.log import Logger
from opforge.doctor import copies, gpu, libraries, machine, package
from opforge.doctor.interpreter import Crash, ImportFailure, ImportTrial, Interpreter, PythonInfo
from opforge.doctor.report import Finding, Report, merged
from opforge.runtime import gpus
from opforge.runtime.installation import InstalledTorch
from opforge.toolchain import accelerators

SUFFIX = ".cpython-312-any-linux-gnu.so"
GONE = "undefined symbol: _ZN2at4_ops9_pad_enum4callERKNS_6TensorEl"
# A shared library for this processor, with no content.
EMPTY_LIBRARY = Path(sys.executable).read_bytes()[:24] + struct.pack("=28xH10x", 64)


class Site:
    """A folder of packages, and the answers that its Python would give."""

    def __init__(self, folder):
        self.folder = folder
        self.torch = InstalledTorch("2.13.0+cpu", None, None, folder / "torch")
        self.trial = ImportTrial(None, None, {}, {}, (), (), ())
        self.python = Interpreter(sys.executable, {"PATH": ""}, is_active=True)

    def write(self, name, content=EMPTY_LIBRARY):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(content)
        return str(self.folder / name)

    def locate(self, module):
        location = self.folder / module.replace(".", "/") if module else None
        found = location if location and location.exists() else None
        return PythonInfo(sys.executable, "3.12.0", SUFFIX, [str(self.folder)], self.torch, found)

    def check(self, name="pkg", **trial):
        self.trial, report = self.trial._replace(**trial), Report(name)
        package.check(name, self.python, report)
        return report


@pytest.fixture
def site(tmp_path, monkeypatch):
    made = Site(tmp_path.resolve() / "site-packages")
    made.write("pkg/__init__.py", b"")
    monkeypatch.setattr(Interpreter, "locate", lambda self, module: made.locate(module))
    monkeypatch.setattr(Interpreter, "try_import", lambda *arguments: made.trial)
    monkeypatch.setattr(gpus, "driver_version", lambda: None)
    for accelerator in accelerators.ALL:
        monkeypatch.setattr(accelerator, "find_local_gpus", lambda *arguments: [])
    return made


def kinds(report):
    return [(item.kind, "fault" if item.is_fault else "warning") for item in report.findings]


def failure(text, missing=""):
    return ImportFailure(text, "pkg/__init__.py, line 1", missing, "")


def test_a_package_that_loads(site):
    report = site.check(attempts={site.write("pkg/_C.so"): ""})
    assert kinds(report) == []
    assert report.facts["import"] == "works, and loads 1 compiled file"


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (GONE, "other-torch"),
        ("libc10_cuda.so: cannot open shared object file", "torch-lacks-gpu"),
        ("libcuda.so.1: cannot open shared object file", "no-driver"),
        ("libabsent.so.3: cannot open shared object file", "missing-library"),
        ("/lib/libc.so.6: version `GLIBC_2.99' not found", "old-glibc"),
        ("undefined symbol: _PyGen_Send", "other-python"),
        ("undefined symbol: forward", "undefined-symbol"),
        ("a.so: cannot enable executable stack", "executable-stack"),
        ("no licence", "load-failure"),
    ],
)
def test_the_error_of_a_library_is_reported_once(site, error, kind):
    report = site.check(failure=failure(error), attempts={site.write("pkg/_C.so"): error})
    assert kinds(report) == [(kind, "fault")]
    assert report.findings[0].subject == "pkg/_C.so"


@pytest.mark.parametrize(
    ("name", "error", "expected"),
    [
        ("_extra.so", "libx.so: cannot open shared object file", [("missing-library", "warning")]),
        ("_gpu.so", "libc10_cuda.so: cannot open shared object file", []),
        ("_C4.so", GONE, []),
    ],
)
def test_a_library_that_the_import_did_without(site, name, error, expected):
    used, spare = site.write("pkg/_C.so"), site.write(f"pkg/{name}")
    assert kinds(site.check(attempts={used: ""}, loaded_alone={spare: error})) == expected


@pytest.mark.parametrize(
    ("crash", "kind"),
    [
        (Crash(-signal.SIGSEGV, None), "crash"),
        (Crash(-signal.SIGILL, None), "other-instructions"),
        (Crash(1, None, "Timeout (0:02:00)!"), "hang"),
    ],
)
def test_an_import_that_does_not_return(site, crash, kind):
    assert kinds(site.check(failure=crash)) == [(kind, "fault")]


def test_a_missing_module_is_installed_only_under_the_name_of_a_requirement(site):
    write_distribution(site.folder, "pkg", "1.0", "yaml-ish>=2")
    (required,) = site.check(failure=failure("ModuleNotFoundError", "yaml_ish")).findings
    assert required.fix == "pip install 'yaml-ish>=2'"
    write_distribution(site.folder, "yaml-ish", "2.0")
    (unknown,) = site.check(failure=failure("ModuleNotFoundError", "cv2")).findings
    assert "pip install" not in unknown.fix


@pytest.mark.parametrize(
    ("version", "passes"), [("2.13.0", False), ("2.14.0.dev1", True), ("2.15.1+cpu", True)]
)
def test_the_requirement_on_torch(site, version, passes):
    write_distribution(site.folder, "pkg", "1.0", "torch>=2.14")
    site.torch = site.torch._replace(version=version)
    assert kinds(site.check()) == ([] if passes else [("other-torch", "fault")])


def test_a_package_is_found_by_its_distribution_or_a_name_is_suggested(site):
    write_distribution(site.folder, "fast-things", "1.0", folder="pkg")
    assert site.check("fast-things").facts["package"].startswith("fast-things 1.0")
    assert site.check("fast-thigns").findings[0].fix == "did you mean 'fast-things'?"


def test_a_library_that_is_gone_or_for_another_python(site):
    site.write("pkg/_C.so")
    site.write("pkg/_D.cpython-37m-any-linux-gnu.so")
    write_distribution(site.folder, "pkg", "1.0")
    (site.folder / "pkg/_C.so").unlink()
    assert kinds(site.check()) == [("missing-file", "fault"), ("other-python", "fault")]


def test_what_auditwheel_bundled_is_not_loaded_alone(site):
    main = site.write("pkg/_C.so")
    site.write("pkg/pkg.libs/libbundled.so.1")
    copy = copies.find("pkg", site.python, site.locate("pkg"))
    assert libraries.worth_loading(copy) == [Path(main)]


@pytest.mark.parametrize(
    ("cuda", "driver", "capability", "expected"),
    [
        (None, "13.0", "8.0", [("cpu-torch", "warning")]),
        ("13.0", "12.4", "8.0", [("old-driver", "fault")]),
        ("12.8", "12.4", "8.6", []),
        ("13.0", "13.0", "7.5", [("no-code-for-gpu", "fault")]),
        ("13.0", "13.0", "12.1", []),
    ],
)
def test_torch_against_the_gpu(site, monkeypatch, cuda, driver, capability, expected):
    monkeypatch.setattr(gpus, "driver_version", lambda: driver)
    site.torch = site.torch._replace(cuda=cuda)
    trial = site.trial._replace(gpus=[capability], torch_code=["sm_80", "compute_90"])
    report, install = Report(), site.python.installation("torch", None, {}, site.locate(None))
    assert gpu.check_torch(install, trial, {}, report) == [capability]
    assert kinds(report) == expected


def test_a_machine_with_no_torch_and_no_compiler(site, tmp_path):
    site.torch, report = None, Report()
    python = site.python._replace(environ={"PATH": "", "XDG_CACHE_HOME": str(tmp_path)})
    machine.check(python, report, was_named=False)
    assert {("no-torch", "warning"), ("compiler", "fault"), ("cache", "warning")} <= {
        *kinds(report)
    }


def test_the_report_has_each_cause_once_and_the_wrong_torch_first():
    def finding(kind, library, **more):
        return Finding(kind, library, "it fails", "", "a; or b", libraries=(library,), **more)

    found = [finding("cache", "w", is_fault=False), finding("crash", "x")]
    found += [finding("other-torch", "y", missing=("f",)), finding("other-torch", "z")]
    report, out = Report("pkg", findings=merged(found)), io.StringIO()
    listed = report.as_json()["findings"]
    assert [item["kind"] for item in listed] == ["other-torch", "crash", "cache"]
    assert (listed[0]["libraries"], listed[2]["severity"]) == (("y", "z"), "warning")
    report.show(Logger(out, out, {}))
    assert "fault [other-torch] y: it fails\n  also in: z\n  fix: a\n    or b" in out.getvalue()
