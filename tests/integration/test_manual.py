"""Runs the examples of the README, the tutorial and each guide, in order and in one shell.

A block of commands or of Python is run, and one of TOML is added to pyproject.toml. A comment on
the line above a block may say `append to: FILE`, `in a clone` or `not run: REASON`.
"""

import os
import re
import shlex
import shutil
import sys

import pytest

from harness import PROJECTS, REPOSITORY, Project, copy_tracked, make_environment, need, run
from opforge.base import defaults

BLOCK = re.compile(r"(?ms)^(?: *<!-- ([^\n]*) -->\n)?( *)```(\w*)\n(.*?)^ *```$")
PAGES = [REPOSITORY / "README.md", REPOSITORY / "docs/tutorial.md"]
PAGES += sorted(REPOSITORY.glob("docs/guides/*.md"))
# The reader of these has a project from `opforge init`. That of any other has a setup.py.
AFTER_INIT = ("front-ends", "platforms", "publishing")
PROGRAMS = {"README": ("nvcc",), "platforms": ("x86_64-w64-mingw32-g++", "wine", "micromamba")}


def commands(page):
    for comment, indent, language, block in BLOCK.findall(page.read_text()):
        text = re.sub(
            r"/path/to/(this/)?clone", "CLONE_FOLDER", re.sub(f"(?m)^{indent}", "", block)
        )
        action, _, file = comment.partition(": ")
        if action == "not run" or language == "text":
            continue
        if action == "in a clone":
            yield "cd CLONE_FOLDER"
        if action == "append to" or language == "toml":
            yield f"printf '\\n%s' {shlex.quote(text)} >> {file or 'pyproject.toml'}"
        elif language == "python":
            yield f"python -c {shlex.quote(text)}"
        elif language == "console":
            yield from re.findall(r"(?m)^\$ (.*)", text)
        else:
            assert language == "sh", f"{page.name} must say what to do with its {language} block"
            yield text


def commit(folder):
    identity = ("-c", "user.name=Reader", "-c", "user.email=reader@example.invalid")
    for words in (["init"], ["add", "."], [*identity, "commit", "--message=Start"]):
        run("git", *words, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    return commit(copy_tracked(".", tmp_path_factory.mktemp("clone")))


@pytest.fixture(scope="module")
def active(tmp_path_factory, torch_python, clone):
    """The variables of an active environment with torch, pip and opforge."""
    folder = tmp_path_factory.mktemp("reader")
    python = make_environment(folder, torch_python)
    run(sys.executable, "-m", "pip", "--python", python, "install", "--ignore-installed", "pip")
    run(python, "-m", "pip", "install", f"{clone}[proto,release]")
    return {"VIRTUAL_ENV": folder, "PATH": f"{python.parent}:{os.environ['PATH']}"}


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if [*commands(p)]], ids=lambda page: page.stem)
def test_the_examples_work(page, clone, active, tmp_path):
    need(*PROGRAMS.get(page.stem, ()))
    root = tmp_path / ("my-ops" if page.stem in AFTER_INIT else "my_project")
    if page.stem in AFTER_INIT:
        run("opforge", "init", root, **active)
    else:
        shutil.copytree(PROJECTS / "aten_small", root)
    if page.stem == "publishing":  # the default matrix downloads gigabytes
        cell = {
            "python": "{}.{}".format(*sys.version_info),
            "torch": defaults.table("torch")["default"],
        }
        Project(root, None).configure("release", python=[cell["python"]], matrix=[cell])
    commit(root)
    script = "\n".join(commands(page)).replace("CLONE_FOLDER", str(clone))
    start = root if page.parent.name == "guides" else tmp_path
    run("bash", "-euxo", "pipefail", "-c", script, cwd=start, timeout=None, **active)
