"""Records what a release of opforge writes: `record.py CLONE DATA TORCH_PYTHON`.

CLONE is a checkout of the release, and DATA the new folder under data/ that holds `projects`.
Run it once per release, with the tool's dependencies installed. It downloads, as a release does.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from harness import Project, make_environment

# What a library holds beside the project's own sources, by its path in the build folder.
GLUE = (
    *("ops/library.cpp", "ops/register_cpu.cpp", "ops/register_composite.cpp"),
    *("ops/private/stored/kernels.h", "runtime/library.cpp", "runtime/opforge/isa.h"),
)
WITHDRAWN = "  - {schema: 'withdrawn(Tensor input) -> Tensor', dispatch: {composite: withdrawn}}\n"


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def main(clone, data, torch_python, scratch):
    def opforge(*arguments):
        command = [sys.executable, "-P", "-m", "opforge", *arguments]
        paths = {"PYTHONPATH": str(clone / "build_tools"), "XDG_CACHE_HOME": str(scratch / "cache")}
        subprocess.run(command, env=os.environ | paths, check=True)

    def keep(part, contents, placeholders=()):
        (data / part).mkdir()  # fails if it exists: nothing is recorded twice
        for name, content in contents.items():
            if not name.endswith((".so", ".whl", ".tar.gz", ".pyc")):
                text = content.decode()
                for pattern, placeholder in placeholders:
                    name, text = (re.sub(pattern, placeholder, item) for item in (name, text))
                (data / part / name).parent.mkdir(parents=True, exist_ok=True)
                (data / part / f"{name}.txt").write_text(text)

    def copy(name):
        return Project(shutil.copytree(data / "projects/stored", scratch / name), None)

    # The snapshot holds one operator more than ops.yaml, which `allowed-breaks` covers.
    project = copy("snapshot")
    project.edit("ops.yaml", "\noperators:\n", f"\noperators:\n{WITHDRAWN}")
    opforge("snapshot", project.root)
    shutil.copy(project.root / "ops.snapshot.json", data / "projects/stored")

    project, environment = copy("project"), scratch / "environment"
    written = files_in(project.root)
    opforge("rebuild", project.root, "--python", make_environment(environment, torch_python))
    (site,) = environment.glob("lib/python*/site-packages")
    (build,) = project.root.glob("build/opforge/cpu-*")
    places = {"SITE": site, "ENVIRONMENT": environment, "PROJECT": project.root, "TOOL": clone}
    paths = [(re.escape(str(folder)), f"@{name}@") for name, folder in places.items()]
    paths.append((r"(?<=py3-none-)linux_\w+", "@PLATFORM@"))
    added = {name: text for name, text in files_in(project.root).items() if name not in written}
    keep("placed", {n: text for n, text in added.items() if not n.startswith("build/")}, paths)
    keep("link", {n: text for n, text in files_in(site).items() if n != "shared.pth"}, paths)
    keep("glue", {name: (build / name).read_bytes() for name in GLUE})

    project, out = copy("release"), scratch / "index"
    project.edit("pyproject.toml", "git+file:///path/to/clone", clone.as_uri())
    opforge("release", project.root, "--builder", "host", "--variant", "cpu", "--out", out)
    (wheel,), (sdist,) = out.glob("cpu/*/*.whl"), out.glob("releases/*/*.tar.gz")
    platform = re.escape(wheel.stem.rpartition("-")[2])
    marks = [(platform, "@PLATFORM@"), (r"(Tag: py3-none-.*\n)+", "Tag: py3-none-@PLATFORM@\n")]
    for placeholder, file in {"@WHEEL_SHA256@": wheel, "@SDIST_SHA256@": sdist}.items():
        marks.append((hashlib.sha256(file.read_bytes()).hexdigest(), placeholder))
    keep("index", files_in(out), marks)
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if not name.endswith(("/", "/RECORD"))]
        keep("wheel", {name: archive.read(name) for name in names}, marks)
    with tarfile.open(sdist) as archive:
        (data / "sdist-members.txt").write_text("\n".join(archive.getnames()) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        clone, data = (Path(word).resolve() for word in sys.argv[1:3])
        main(clone, data, sys.argv[3], Path(folder).resolve())
