"""The copy that a setup.py runs in for `migrate` and `release`."""

import os

import pytest

from harness import need, run
from opforge.setup_py.simulation.project_copy import ProjectCopy

GIT = ("git", "-c", "user.name=a", "-c", "user.email=a@b")
MEGABYTE = 1 << 20


def write(root, size, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
        os.truncate(root / name, size)


def data_set(folder):
    return (f"{folder}/{number % 3}/{number}.jpg" for number in range(1001))


@pytest.fixture
def root(tmp_path):
    write(tmp_path / "project", 1, "setup.py", "pk/__init__.py", "VERSION")
    return tmp_path / "project"


def copy_of(root):
    (root.parent / "scratch").mkdir()
    return ProjectCopy(root, root.parent / "scratch/tree", os.environ)


def test_code_and_small_files_are_copied_and_large_data_is_linked(root):
    write(root, 2 * MEGABYTE, "large.cpp", "data/train.bin", "pk/weights.pt")
    copy = copy_of(root)
    links = {name for name, signature in copy.signatures.items() if signature.startswith("link")}
    assert links == {"data/train.bin", "pk/weights.pt"}
    assert (copy.folder / "pk/weights.pt").stat().st_size == 2 * MEGABYTE


def test_many_small_files_do_not_add_up(root):
    write(root, MEGABYTE // 2, "data/prepare.py", *(f"data/{n}/a.bin" for n in range(100)))
    files = (path for path in copy_of(root).folder.rglob("*.*") if not path.is_symlink())
    assert sum(path.stat().st_size for path in files) < 10 * MEGABYTE


def test_a_data_set_is_one_link_unless_it_lies_in_a_package(root):
    write(root, 0, *data_set("images"), *data_set("pk/icons"))
    folder = copy_of(root).folder
    assert (folder / "images").is_symlink()
    assert sum(len(names) for _, _, names in os.walk(folder / "pk")) == 1002


def test_restoring_undoes_a_run_and_returns_what_it_wrote(root):
    write(root, 2 * MEGABYTE, "data/train.bin")
    copy = copy_of(root)
    (copy.folder / "data/train.bin").unlink()
    (copy.folder / "VERSION").write_text("2")
    write(copy.folder, 0, "made/config.h")
    assert copy.restore() == {"VERSION": b"2", "made/config.h": b""}
    assert (copy.folder / "data/train.bin").readlink() == root / "data/train.bin"
    assert (copy.folder / "VERSION").read_bytes() == (root / "VERSION").read_bytes() == b"\0"
    assert not (copy.folder / "made").exists()


def test_a_path_around_the_copy_is_named_by_way_of_the_project(root):
    copy = copy_of(root)
    text = f"-I{copy.folder}/csrc -I{copy.folder.parents[1]}/include"
    assert copy.with_original_paths(text) == f"-I{root}/csrc -I{root}/../../include"


@pytest.mark.parametrize("is_worktree", [False, True])
def test_git_finds_the_copy_as_clean_as_the_project(root, is_worktree):
    need("git")
    write(root, 2 * MEGABYTE, "same.bin", "changed.bin")
    write(root, 0, *data_set("tracked"), *data_set("ignored"))
    (root / ".gitignore").write_text("ignored/\n")
    for command in (["init"], ["add", "."], ["commit", "-m", "all"], ["worktree", "add", "../w"]):
        run(*GIT, *command, cwd=root)
    indexes = {path: path.read_bytes() for path in (root / ".git").rglob("index")}
    root = root.parent / "w" if is_worktree else root
    write(root, 3 * MEGABYTE, "changed.bin")
    status = run("git", "status", "--porcelain", cwd=copy_of(root).folder).stdout
    assert status.split()[1::2] == ["changed.bin"]
    assert indexes == {path: path.read_bytes() for path in indexes}
