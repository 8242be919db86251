"""Records what a release of opforge writes: `record.py CLONE DATA TORCH_PYTHON`.

CLONE is a checkout of the release, and DATA the new folder under data/ that holds `projects`.
Run it once per release, with the tool's dependencies and gh installed. It downloads, as a release
does, and publishes only to a server of its own on loopback.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from compatibility.stored import (
    LIBRARY,
    PLATFORM_NAME,
    PYTHON_TAG,
    SAME_AS,
    described,
    files_in,
    part_of,
    sha256,
    site_packages,
    torch_version,
)
from harness import Project, make_environment, run
from loopback_github import LoopbackGitHub

# What a library holds beside the project's own sources, by its path in the build folder.
GLUE = (
    *("ops/library.cpp", "ops/register_cpu.cpp", "ops/register_composite.cpp"),
    *("ops/private/stored/kernels.h", "runtime/library.cpp"),
    *("runtime/opforge/isa.h", "runtime/opforge/kernel.h"),
)
WITHDRAWN = "  - {schema: 'withdrawn(Tensor input) -> Tensor', dispatch: {composite: withdrawn}}\n"
OF_THIS_PYTHON = [(re.escape(EXTENSION_SUFFIXES[0]), "@SUFFIX@"), (PYTHON_TAG, "@PYTHON_TAG@")]


def marked(text, placeholders):
    for pattern, placeholder in placeholders:
        text = re.sub(pattern, placeholder, text)
    return text


def platform_marks(wheel):
    platform = re.escape(wheel.stem.rpartition("-")[2])
    return [(platform, "@PLATFORM@"), (r"(?:(Tag: \w+-\w+)-.*\n)+", r"\1-@PLATFORM@\n")]


def hash_marks(**files):
    values = described(**files).items()
    return [(rf'(?<="size": ){v}\b' if "SIZE" in n else v, f"@{n}@") for n, v in values]


def members_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if not name.endswith(("/", "/RECORD"))]
        return {name: archive.read(name) for name in names}


class Recorder:
    def __init__(self, clone, data, torch_python, scratch):
        self.clone, self.data, self.torch_python, self.scratch = clone, data, torch_python, scratch
        self.long_texts = {}

    def opforge(self, *arguments, cwd=None, **variables):
        command = [sys.executable, "-P", "-m", "opforge", *arguments]
        variables["PYTHONPATH"] = str(self.clone / "build_tools")
        variables["XDG_CACHE_HOME"] = str(self.scratch / "cache")
        subprocess.run(command, cwd=cwd, env=os.environ | variables, check=True)

    def keep(self, part, contents, placeholders=()):
        placeholders = [*placeholders, (f'"{PLATFORM_NAME}"', '"@PLATFORM_NAME@"')]
        (self.data / part).mkdir(parents=True)  # fails if it exists: nothing is recorded twice
        for name, content in sorted(contents.items()):
            if name.endswith((".whl", ".tar.gz", ".pyc")):
                continue
            text = LIBRARY if name.endswith(".so") else marked(content.decode(), placeholders)
            path = f"{part}/{marked(name, placeholders)}.txt"
            if len(text) > 1000 and (first := self.long_texts.setdefault(text, path)) != path:
                text = SAME_AS + first
            (self.data / path).parent.mkdir(parents=True, exist_ok=True)
            (self.data / path).write_text(text)

    def copy(self, name):
        """With a target of its own."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        root = shutil.copytree(self.data / "projects" / name, folder / "project")
        return Project(root, make_environment(folder / "environment", self.torch_python))

    def snapshot(self):
        """It holds one operator more than ops.yaml, which `allowed-breaks` covers."""
        project = self.copy("stored")
        project.edit("ops.yaml", "\noperators:\n", f"\noperators:\n{WITHDRAWN}")
        self.opforge("snapshot", project.root)
        shutil.copy(project.root / "ops.snapshot.json", self.data / "projects/stored")

    def checkout(self, name):
        project = self.copy(name)
        root, environment = project.root, project.python.parent.parent
        written, programs = files_in(root), files_in(environment / "bin")
        self.opforge("rebuild", root, "--python", project.python)
        site = site_packages(project.python)
        places = {"SITE": site, "ENVIRONMENT": environment, "PROJECT": root, "TOOL": self.clone}
        marks = [(re.escape(str(folder)), f"@{key}@") for key, folder in places.items()]
        marks += [(r"(?<=-)linux_\w+", "@PLATFORM@"), *OF_THIS_PYTHON]
        added = {path: text for path, text in files_in(root).items() if path not in written}
        placed = {path: text for path, text in added.items() if not path.startswith("build/")}
        marks += [(sha256(root / p), "@LIBRARY_SHA256@") for p in placed if p.endswith(".so")]
        self.keep(part_of(name, "placed"), placed, marks)
        link = {path: text for path, text in files_in(site).items() if path != "shared.pth"}
        self.keep(part_of(name, "link"), link, marks)
        scripts = files_in(environment / "bin")
        if scripts := {path: text for path, text in scripts.items() if path not in programs}:
            self.keep(part_of(name, "scripts"), scripts, marks)

        # The rest of the build folder is a cache, and full of this machine's paths.
        build = {path: "" for path in sorted(added) if path not in placed and path.count("/") <= 4}
        build["build/opforge/.gitignore"] = added["build/opforge/.gitignore"].decode()
        commands = json.loads(added["build/compile_commands.json"])
        own = next(entry for entry in commands if entry["file"].endswith("/runtime/library.cpp"))
        own["command"] = f"c++ -c {own['file']}"
        build["build/compile_commands.json"] = json.dumps([own], indent=2)
        text = marked(json.dumps(build, indent=2), marks)
        (self.data / part_of(name, "build.json")).write_text(text + "\n")
        return project

    def glue(self, project):
        (build,) = project.root.glob("build/opforge/cpu-*")
        self.keep("glue", {name: (build / name).read_bytes() for name in GLUE})

    def index(self):
        project, out = self.copy("stored"), self.scratch / "index"
        project.edit("pyproject.toml", "git+file:///path/to/clone", self.clone.as_uri())
        self.opforge("release", project.root, "--builder", "host", "--variant", "cpu", "--out", out)
        (wheel,), (sdist,) = out.glob("cpu/*/*.whl"), out.glob("releases/*/*.tar.gz")
        (copy,) = out.glob("to-pypi/*.whl")
        marks = [*platform_marks(wheel), *hash_marks(WHEEL=wheel, SDIST=sdist, PYPI_WHEEL=copy)]
        self.keep("index", files_in(out), marks)
        self.keep("wheel", members_of(wheel), marks)
        with tarfile.open(sdist) as archive:
            # A project that names opforge by a path gets a copy of it, whose files are private.
            names = [name for name in archive.getnames() if "/.opforge-backend/" not in name]
        (self.data / "sdist-members.txt").write_text("\n".join(names) + "\n")

    def wheel_for_any_platform(self):
        project = self.copy("gpu")
        self.opforge("wheel", project.root, "--platform", "any")
        (wheel,) = project.root.glob("wheels/*/*.whl")
        self.keep("gpu/wheel", members_of(wheel))

    def site(self):
        project, out = self.copy("unchanged"), self.scratch / "output"
        # An sdist that names opforge by a URL is built by later releases. git takes it to CLONE.
        variables = {
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": f"url.{self.clone.as_uri()}.insteadOf",
            "GIT_CONFIG_VALUE_0": "https://opforge.invalid/clone",
            "VIRTUAL_ENV": str(project.python.parent.parent),
        }
        with LoopbackGitHub(self.scratch / "github") as github:
            github.push(project.root, "v4.7")
            options = ("--builder", "host", "--tag", "v4.7", "--out", out)
            self.opforge("release", project.root, *options, **variables)
            self.opforge("publish", out, cwd=project.root, **github.variables)
        pages = self.scratch / "pages"
        run("git", "clone", "--branch", "gh-pages", github.repository, pages)
        shutil.rmtree(pages / ".git")

        (wheel,), (sdist,) = out.glob("*/*/*.whl"), out.glob("releases/*/*.tar.gz")
        torch = torch_version(self.torch_python)
        marks = [
            *hash_marks(WHEEL=wheel, METADATA=Path(f"{wheel}.metadata"), SDIST=sdist),
            *platform_marks(wheel),
            *OF_THIS_PYTHON,
            (re.escape(github.url), "@GITHUB@"),
            (re.escape(torch), "@TORCH@"),
            (r"(?<![\d.]){}\.{}(?!\d)".format(*torch.split(".")), "@TORCH_RELEASE@"),
            (r"(?<![\d.])4\.7(?!\d)", "@VERSION@"),
        ]
        self.keep("unchanged/wheel", members_of(wheel), marks)
        self.keep("unchanged/output", files_in(out), marks)
        self.keep("unchanged/site", files_in(pages), marks)
        with tarfile.open(sdist) as archive:  # its note has a digest of these very bytes
            held = {item.name: archive.extractfile(item).read() for item in archive}
        self.keep("unchanged/sdist", {name.partition("/")[2]: data for name, data in held.items()})

    def record(self):
        self.snapshot()
        self.glue(self.checkout("stored"))
        self.checkout("modules")
        self.checkout("unchanged")
        self.index()
        self.wheel_for_any_platform()
        self.site()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        clone, data = (Path(word).resolve() for word in sys.argv[1:3])
        Recorder(clone, data, sys.argv[3], Path(folder).resolve()).record()
