"""Turns the text under data/ back into the files that a release wrote."""

import base64
import hashlib
import json
import platform
import shutil
import zipfile
from pathlib import Path

from harness import Project, run

DATA = Path(__file__).resolve().parent / "data"
PLATFORM = f"linux_{platform.machine()}"

# Their values describe the machine or the moment, so only their types are promised.
CIRCUMSTANTIAL = {"torch", "compiler", "opforge", "isa", "sha256", "size", "builder"}


class Release:
    def __init__(self, folder):
        self.folder = folder

    def project(self, name, into, python=None):
        return Project(shutil.copytree(self.folder / "projects" / name, into), python)

    def files(self, part, **values):
        """Content by path. `PROJECT=...` fills in the placeholder `@PROJECT@`."""

        def filled(text):
            for name, value in {"PLATFORM": PLATFORM, **values}.items():
                text = text.replace(f"@{name}@", str(value))
            return text

        top = self.folder / part
        found = {str(p.relative_to(top).with_suffix("")): p for p in sorted(top.rglob("*.txt"))}
        assert found, f"{top} is empty"
        return {filled(name): filled(path.read_text()) for name, path in found.items()}

    def json(self, part, name):
        return json.loads(self.files(part)[name])

    def restore(self, part, into, **values):
        files = self.files(part, **values)
        for name, text in files.items():
            (into / name).parent.mkdir(parents=True, exist_ok=True)
            (into / name).write_text(text)
        return [into / name for name in files]

    def checkout(self, into, python):
        """The project `stored` as `opforge rebuild` left it, with its link in `python`."""
        project = self.project("stored", into, python)
        site = site_packages(python)
        places = {"PROJECT": into, "SITE": site, "ENVIRONMENT": python.parent.parent}
        self.restore("placed", into, TOOL="/a/clone/that/is/gone", **places)
        self.restore("link", site, **places)
        project.write("src/stored/_C.so", "stands in for the library of the earlier build")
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
        self.restore("index", into, WHEEL_SHA256=sha256(wheel), SDIST_SHA256=sha256(sdist))
        shutil.copy(wheel, into / "cpu/stored-demo")
        shutil.copy(sdist, into / "releases/stored_demo-1.0")
        return into


def zipped(folder, members):
    """A wheel of these members, with a RECORD that fits them."""
    info = next(name.partition("/")[0] for name in members if name.endswith(".dist-info/WHEEL"))
    members = {name: data for name, data in members.items() if name != f"{info}/RECORD"}
    wheel = folder / f"{info.removesuffix('.dist-info')}-py3-none-{PLATFORM}.whl"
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


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def site_packages(python):
    return next(python.parent.parent.glob("lib/python*/site-packages"))


def torch_folder(python):
    script = "import importlib.util; print(importlib.util.find_spec('torch').origin)"
    return Path(run(python, "-c", script).stdout.strip()).parent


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
