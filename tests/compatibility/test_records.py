"""What a release left in a checkout: the schema snapshot, the records, and build folders."""

import json
import os

import pytest

from compatibility.stored import files_in, releases_with, site_packages
from harness import run
from opforge.inputs.record import Record

PLACED = "src/stored/include/stored/limits.h"
SPARE_RECORD = "src/stored/_opforge_placed.json"


@pytest.fixture
def project(release, tmp_path):
    return release.project("stored", tmp_path / "project")


@pytest.fixture
def checkout(release, tmp_path, own_target):
    return release.checkout(tmp_path / "checkout", own_target)


def assert_clean_undoes(release, name, placed, python, folder, lacking=()):
    environment = python.parent.parent
    project, unlinked = release.project(name, folder / "project"), files_in(environment).keys()
    checkout = release.checkout(folder / "checkout", python, name)
    for file in lacking:
        (project.root / file).unlink()
        (checkout.root / file).unlink()
    before = files_in(checkout.root)
    assert placed in checkout.opforge("clean", "--dry-run").stdout
    after = files_in(checkout.root)
    assert after.keys() >= before.keys()
    assert all(name.startswith("build/opforge/") for name, _ in after.items() ^ before.items())
    checkout.opforge("clean")
    assert files_in(checkout.root) == files_in(project.root)
    assert not (checkout.root / "build/opforge").exists()
    assert files_in(environment).keys() == unlinked
    assert list(site_packages(python).glob("*stored*")) == []


def test_the_snapshot_is_read_and_brought_up_to_date(project):
    file = project.root / "ops.snapshot.json"
    then = json.loads(file.read_text())["schemas"]
    project.opforge("snapshot")
    kept = [schema for schema in then if not schema.startswith("withdrawn(")]
    assert len(kept) == len(then) - 1
    assert json.loads(file.read_text())["schemas"] == kept


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("factor=2.0", "factor=3.0", "factor"),
        ("int[]? extra", "float[]? extra", "extra"),
        ("until: 2999-01-01", "until: 2000-01-01", "withdrawn"),
    ],
)
def test_the_snapshot_still_guards_its_schemas(project, old, new, named):
    before = (project.root / "ops.snapshot.json").read_bytes()
    project.edit("ops.yaml", old, new)
    assert named in project.opforge("snapshot", expect=1).stderr
    assert (project.root / "ops.snapshot.json").read_bytes() == before


def test_clean_removes_what_the_release_placed_and_linked(release, own_target, tmp_path):
    assert_clean_undoes(release, "stored", PLACED, own_target, tmp_path)


@releases_with("modules/placed")
def test_clean_removes_protos_modules_and_the_import_hook(release, own_target, tmp_path):
    assert_clean_undoes(release, "modules", "src/modules/proto/point.proto", own_target, tmp_path)


@releases_with("unchanged/placed")
@pytest.mark.parametrize("lacking", [(), ("pyproject.toml",)], ids=["settings", "no settings"])
def test_clean_undoes_the_build_of_a_setup_py(release, own_target, tmp_path, lacking):
    placed = "unchanged/generated.py"
    assert_clean_undoes(release, "unchanged", placed, own_target, tmp_path, lacking)


@pytest.mark.parametrize("lost", [".opforge/placed.json", SPARE_RECORD])
def test_either_record_tells_placed_files_from_edited_ones(project, checkout, lost):
    (checkout.root / lost).unlink()
    (checkout.root / ".opforge/linked.json").unlink()  # spares the start of pip
    checkout.write(PLACED, "edited")
    checkout.opforge("clean")
    left = files_in(checkout.root)
    left.pop(SPARE_RECORD, None)  # it may stay for as long as it lists a file
    assert left == files_in(project.root) | {PLACED: b"edited"}


def test_clean_keeps_what_follows_the_marker_in_gitignore(project):
    project.write(".gitignore", "/scratch\n# BEGIN NOT-CLEAN-FILES\n/precious\n")
    project.write("scratch", "")
    project.write("precious", "")
    run("git", "init", cwd=project.root)
    run("git", "add", ".", cwd=project.root)
    project.opforge("clean", "--ignored")
    assert not (project.root / "scratch").exists()
    assert (project.root / "precious").exists()


def test_a_build_folder_of_another_version_is_rebuilt(smallest):
    project = smallest
    project.rebuild()

    # Under another version the same keys may mean anything. Read as they are now, these records
    # would say that the build is complete and that it depends on no file.
    paths = [path for path in project.root.glob("build/opforge/**/*") if path.is_file()]
    records = {path: record for path in paths if (record := Record.load(path))}
    assert records, "the build folder no longer has such records; adapt this test"
    for path, record in records.items():
        Record(record.key, [], **record.notes).save(path)
        path.write_bytes(b"opforge 999" + path.read_bytes().removeprefix(b"opforge "))
    source = project.root / "answer.cpp"
    stat = source.stat()
    project.edit("answer.cpp", "41", "42")
    os.utime(source, ns=(stat.st_atime_ns, stat.st_mtime_ns))  # hides the edit from ninja

    project.rebuild()
    assert project.call() == 42
