"""Fetches other people's source distributions, and builds them their own way for comparison.

Both are kept in the user's cache folder: a project's own build takes minutes.
"""

import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from harness import run
from opforge.base import files

CACHE = files.user_cache(os.environ) / "real-projects"


def own_build_variables():
    """No compiler cache; and no nvcc, with which some of these demand a CUDA build of torch."""
    folders = [os.path.dirname(sys.executable), *os.get_exec_path()]  # the first has ninja
    path = os.pathsep.join(folder for folder in folders if not Path(folder, "nvcc").exists())
    return {"PATH": path, "TORCH_NO_COMPILER_WRAPPER": "1"}


def pip(python):
    return [sys.executable, "-m", "pip", "--python", python]


def unpack(requirement, folder, python):
    """A fresh copy of the sdist of `name==version`, at `folder`."""
    download = ["download", "--no-binary", ":all:", requirement, "--dest"]
    sdist = _cached(CACHE / requirement, python, download)
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(sdist) as archive:
        archive.extractall(scratch, filter="data")
        (root,) = Path(scratch).iterdir()
        return Path(shutil.move(root, folder))


def own_wheel(requirement, python):
    script = "import sys, torch; print(f'{sys.implementation.cache_tag}-torch{torch.__version__}')"
    folder = CACHE / f"{requirement}-{run(python, '-c', script).stdout.strip()}"
    with tempfile.TemporaryDirectory() as scratch:
        root = unpack(requirement, Path(scratch, "project"), python)
        # Only its list of files counts, so it may do without Python's -g and -O3.
        return _cached(folder, python, ["wheel", root, "--wheel-dir"], CFLAGS="", CXXFLAGS="")


def _cached(folder, python, arguments, **variables):
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            partial = Path(scratch, "partial")
            command = [*pip(python), *arguments, partial, "--no-deps", "--no-build-isolation"]
            run(*command, **own_build_variables(), **variables)
            partial.rename(folder)
    (file,) = folder.iterdir()
    return file
