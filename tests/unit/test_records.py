"""Records go by content, and trust nothing that they cannot read."""

import os

import pytest

from opforge.inputs import state
from opforge.inputs.probe_cache import Findings, ProbeCache
from opforge.inputs.record import Record


@pytest.fixture
def file(tmp_path):
    (tmp_path / "file").write_text("one")
    return tmp_path / "file"


def changes(*rows):
    return state.Checker().changes(rows)


def replace(file, text):
    """With the old mtime. A new inode keeps this independent of the clock's resolution."""
    before, new = file.stat(), file.with_name("new")
    new.write_text(text)
    os.utime(new, ns=(before.st_atime_ns, before.st_mtime_ns))
    new.replace(file)


def test_content_decides(file):
    row = state.describe(state.CONTENT, str(file))
    replace(file, "one")
    assert changes(row) == []
    replace(file, "two")
    assert changes(row) == [str(file)]
    file.unlink()
    assert changes(row) == [str(file)]


def test_a_large_file_goes_by_its_stamp(file, monkeypatch):
    monkeypatch.setattr(state, "_LARGEST_HASHED", 2)
    row = state.describe(state.CONTENT, str(file))
    replace(file, "one")
    assert changes(row) == [str(file)]


def test_a_listing_notices_only_the_names_that_it_is_for(tmp_path):
    row = state.describe(state.LISTING, state.entries_of(str(tmp_path), ["a.h", "link.h"]))
    (tmp_path / "b.h").touch()
    assert changes(row) == []
    (tmp_path / "a.h").touch()
    assert changes(row) == [str(tmp_path / "a.h")]


def test_a_listing_follows_a_link_whose_target_comes_later(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/link.h").symlink_to("../target.h")
    row = state.describe(state.LISTING, str(tmp_path / "folder"))
    (tmp_path / "target.h").touch()
    assert changes(row) == [str(tmp_path / "folder/link.h")]


def test_an_outdated_row_never_holds(file):
    assert changes(state.outdated(str(file))) == [str(file)]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: bytes(len(data)),
        lambda data: data.replace(b"row", b"raw"),
        lambda data: data.replace(b"record 1", b"record 0"),
    ],
)
def test_a_damaged_or_older_record_is_none(file, damage):
    Record("key", ["row"], note=[1]).save(file)
    assert vars(Record.load(file)) == {"key": "key", "rows": ["row"], "notes": {"note": [1]}}
    file.write_bytes(damage(file.read_bytes()))
    assert Record.load(file) is None


def test_a_probe_runs_again_when_its_file_changes(tmp_path, file):
    def ask():
        return ProbeCache(tmp_path).get(("q",), lambda: Findings({"n": next(count)}, [str(file)]))

    count = iter(range(9))
    assert ask() == ask() == {"n": 0}
    replace(file, "one")
    assert ask() == {"n": 1}
