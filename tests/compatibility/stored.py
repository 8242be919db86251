"""Turns the text under data/ back into the files that a release wrote."""

import base64
import functools
import hashlib
import json
import platform
import re
import shutil
import sys
import sysconfig
import tempfile
import zipfile
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest

from harness import Project, run

DATA = Path(__file__).resolve().parent / "data"
RELEASES = sorted(path.name for path in DATA.iterdir() if path.is_dir())
PLATFORM = f"linux_{platform.machine()}"
PLATFORM_NAME = f"linux-{platform.machine()}"
PYTHON_TAG = "cp{}{}".format(*sys.version_info)
LIBRARY, SAME_AS = "@LIBRARY@", "@SAME_AS@"  # what record.py writes in place of a file's content

# Their values describe the machine or the moment, so only their types are promised.
CIRCUMSTANTIAL = {"torch", "compiler", "opforge", "isa", "sha256", "size", "builder"}


# What `opforge info --json` gives for any project that is built for the CPU.
INFO = {
    "variant": "cpu",
    "torch": "",
    "compiler": [],
    "nvcc": None,
    "hipcc": None,
    "cuda_archs": [],
    "rocm_archs": [],
    "left_out": {},
    "origins": {"DEBUG": "default"},
}

# The generated modules that docs/reference/packages.md calls private.
PRIVATE = re.compile(r"/_opforge_(?!smoke\.|fresh\.)\w+\.py$")


def releases_with(part):
    """Runs a test only for the releases that have this part."""
    return _for_releases([name for name in RELEASES if (DATA / name / part).exists()])


def _for_releases(parameters):
    assert parameters
    return pytest.mark.parametrize("release", parameters, indirect=True, scope="session")


# For a test that costs much or sees little of the data, so that CI grows slowly with each release.
slow_after_the_first_release = _for_releases(
    [RELEASES[0], *(pytest.param(name, marks=pytest.mark.slow) for name in RELEASES[1:])]
)


def part_of(project, part):
    return part if project == "stored" else f"{project}/{part}"


class Release:
    def __init__(self, folder):
        self.folder = folder

    def project(self, name, into, python=None):
        return Project(shutil.copytree(self.folder / "projects" / name, into), python)

    def files(self, part, **values):
        """Content by path. `PROJECT=...` fills in the placeholder `@PROJECT@`."""

        def read(path):
            text = path.read_text()
            return read(self.folder / text[len(SAME_AS) :]) if text.startswith(SAME_AS) else text

        top = self.folder / part
        found = {str(p.relative_to(top).with_suffix("")): p for p in sorted(top.rglob("*.txt"))}
        assert found, f"{top} is empty"
        return {filled(name, values): filled(read(path), values) for name, path in found.items()}

    def json(self, part, name, **values):
        """A size that is not given counts as 0."""
        return json.loads(re.sub(r"@\w+_SIZE@", "0", self.files(part, **values)[name]))

    def restore(self, part, into, **values):
        return written(into, self.files(part, **values))

    def checkout(self, into, python, name="stored"):
        """That project as `opforge rebuild` left it, with its link in `python`."""
        project, site = self.project(name, into, python), site_packages(python)
        values = {"PROJECT": into, "SITE": site, "ENVIRONMENT": python.parent.parent}
        values["TOOL"] = "/a/clone/that/is/gone"
        values["LIBRARY_SHA256"] = hashlib.sha256(earlier_library()).hexdigest()
        for part, folder in {"placed": into, "link": site, "scripts": python.parent}.items():
            if (self.folder / part_of(name, part)).exists():
                self.restore(part_of(name, part), folder, **values)
        if (build := self.folder / part_of(name, "build.json")).exists():
            written(into, json.loads(filled(build.read_text(), values)))
        if name == "stored":  # the first release's data does not name its library
            written(into, {"src/stored/_C.so": LIBRARY})
        return project

    def wheel(self, folder, torch_python):
        """The released wheel, around a library compiled from the sources generated for it."""
        project = self.project("stored", folder / "project")
        self.restore("wheel", folder / "wheel")
        glue = self.restore("glue", folder)
        sources = [project.root / "csrc/kernels.cpp", *(p for p in glue if p.suffix == ".cpp")]
        # As one file, they read torch's headers once.
        (folder / "all.cpp").write_text("".join(f'#include "{path}"\n' for path in sources))
        torch = torch_folder(torch_python)
        includes = ("wheel/stored/include", "ops/private", "runtime", torch / "include")
        run(
            *("c++", "-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", "all.cpp"),
            *("-DTORCH_TARGET_VERSION=0x020a000000000000", *(f"-I{path}" for path in includes)),
            *("-o", "_C.so", f"-L{torch}/lib", "-ltorch_cpu"),
            cwd=folder,
        )
        members = {name: text.encode() for name, text in self.files("wheel").items()}
        return zipped(folder, members | {"stored/_C.so": (folder / "_C.so").read_bytes()})

    def index(self, into, wheel, sdist):
        """The released index, which then lists the hashes of these two files."""
        self.restore("index", into, **described(WHEEL=wheel, SDIST=sdist, PYPI_WHEEL=wheel))
        shutil.copy(wheel, into / "cpu/stored-demo")
        shutil.copy(sdist, into / "releases/stored_demo-1.0")
        return into

    def setup_py_wheel(self, folder, **values):
        """The released wheel of `unchanged`, around a module compiled from its source."""
        self.restore("glue", folder)
        source = self.folder / "projects/unchanged/csrc/module.cpp"
        options = ("-shared", "-fPIC", "-DADDED=100", f"-I{sysconfig.get_path('include')}")
        run("c++", *options, source, folder / "runtime/library.cpp", "-o", folder / "_C.so")
        module, files = (folder / "_C.so").read_bytes(), self.files("unchanged/wheel", **values)
        return zipped(folder, {n: module if t == LIBRARY else t.encode() for n, t in files.items()})


def filled(text, values):
    usual = {"PLATFORM": PLATFORM, "PLATFORM_NAME": PLATFORM_NAME}
    usual |= {"PYTHON_TAG": PYTHON_TAG, "SUFFIX": EXTENSION_SUFFIXES[0]}
    for name, value in (usual | values).items():
        text = text.replace(f"@{name}@", str(value))
    return text


def written(into, files):
    for name, text in files.items():
        (into / name).parent.mkdir(parents=True, exist_ok=True)
        (into / name).write_bytes(earlier_library() if text == LIBRARY else text.encode())
    return [into / name for name in files]


@functools.cache
def earlier_library():
    """Stands in for a placed library. Like each of those, it is whole and exports this name."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "source.cpp").write_text('extern "C" void opforge_isa() {}')
        run("c++", "-shared", "-fPIC", "source.cpp", "-o", "library.so", cwd=folder)
        return Path(folder, "library.so").read_bytes()


def zipped(folder, members):
    """A wheel of these members, with a RECORD that fits them."""
    info = next(name.partition("/")[0] for name in members if name.endswith(".dist-info/WHEEL"))
    members = {name: data for name, data in members.items() if name != f"{info}/RECORD"}
    (tag,) = re.findall(r"(?m)^Tag: (.*)$", members[f"{info}/WHEEL"].decode())
    wheel = folder / f"{info.removesuffix('.dist-info')}-{tag}.whl"
    record = f"{info}/RECORD,,\n"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            record += f"{name},sha256={digest},{len(data)}\n"
        archive.writestr(f"{info}/RECORD", record)
    return wheel


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def described(**files):
    """The values of the placeholders for these files' hashes and sizes."""
    hashes = {f"{name}_SHA256": sha256(file) for name, file in files.items()}
    return hashes | {f"{name}_SIZE": file.stat().st_size for name, file in files.items()}


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def site_packages(python):
    return next(python.parent.parent.glob("lib/python*/site-packages"))


def hook(project, name, expect=0, variables=(), **arguments):
    """Calls the backend. Front ends may pass any argument by keyword, so the names count too."""
    call = f"opforge.backend.{name}(**{arguments!r})"
    script = f"import json, opforge.backend; print(json.dumps({call}))"
    result = run(project.python, "-c", script, cwd=project.root, expect=expect, **dict(variables))
    return result.stderr if expect else json.loads(result.stdout.splitlines()[-1])


def torch_folder(python):
    script = "import importlib.util; print(importlib.util.find_spec('torch').origin)"
    return Path(run(python, "-c", script).stdout.strip()).parent


def torch_version(python):
    script = "import importlib.metadata; print(importlib.metadata.version('torch'))"
    return run(python, "-c", script).stdout.strip()


def torch_values(python):
    """They make a stored ATen wheel one for this Python's torch."""
    version = torch_version(python)
    return {"TORCH": version, "TORCH_RELEASE": ".".join(version.split(".")[:2])}


def public(names):
    return [name for name in names if not PRIVATE.search(name)]


def promised(record):
    """What a later build has to repeat of a stored `_opforge.json`."""
    kept = {key: value for key, value in record.items() if key != "format"}
    return kept | {"files": public(record["files"])}


def losses(now, then, where="$"):
    """What a reader of the JSON `then` would miss in `now`. Additions are no loss."""
    if type(now) is not type(then):
        return [f"{where} was {then!r} and is {now!r}"]
    if isinstance(then, dict):
        found = [f"{where}.{key} is gone" for key in then if key not in now]
        for key in then.keys() & now.keys():
            if key not in CIRCUMSTANTIAL or type(now[key]) is not type(then[key]):
                found += losses(now[key], then[key], f"{where}.{key}")
        return found
    if isinstance(then, list):
        missing = [old for old in then if all(losses(new, old) for new in now)]
        return [f"{where} has lost {item!r}" for item in missing]
    return [] if now == then else [f"{where} was {then!r} and is {now!r}"]
