"""The ledger goes by content, and trusts nothing that it cannot read."""

import hashlib
import json
import os
import random

import pytest
from opforge.compile.staleness import ledger as module
from opforge.compile.staleness.ledger import Ledger


def saved(folder, *files):
    ledger = Ledger(folder)
    ledger.record(map(str, files))
    ledger.save()
    return ledger


@pytest.fixture
def file(tmp_path):
    (tmp_path / "a.h").write_text("one")
    return tmp_path / "a.h"


def replace(file, text):
    """With the old mtime. A new inode keeps this independent of the clock's resolution."""
    before, new = file.stat(), file.with_name("new")
    new.write_text(text)
    os.utime(new, ns=(before.st_atime_ns, before.st_mtime_ns))
    new.replace(file)


def test_new_content_of_the_same_size_and_mtime_is_a_change(tmp_path, file):
    saved(tmp_path, file)
    replace(file, "two")
    assert Ledger(tmp_path).changed() == {str(file)}


def test_a_touch_is_no_change_and_costs_one_read(tmp_path, file, monkeypatch):
    saved(tmp_path, file)
    os.utime(file, (1, 1))
    ledger = Ledger(tmp_path)
    assert (ledger.changed(), ledger.rewritten) == (set(), {str(file)})
    ledger.save()
    if ledger.entries[str(file)].signature:  # empty where timestamps are whole seconds
        monkeypatch.setattr(module.files, "sha256", None)
    assert Ledger(tmp_path).changed() == set()


def test_recording_returns_what_is_new_and_forgets_the_rest(tmp_path, file):
    other = tmp_path / "b.h"
    other.write_text("")
    ledger = saved(tmp_path, file)
    assert ledger.record([str(file), str(other), str(tmp_path / "absent")]) == {str(other)}
    assert ledger.record([str(other)]) == set()
    assert list(ledger.entries) == [str(other)]


def test_a_file_too_large_to_hash_goes_by_its_signature(tmp_path, file, monkeypatch):
    monkeypatch.setattr(module, "_LARGEST_HASHED", 2)
    ledger = saved(tmp_path, file)
    assert not ledger.entries[str(file)].was_hashed
    assert ledger.digests_below(tmp_path, skipped=tmp_path / "build") == {}
    os.utime(file, (1, 1))
    assert ledger.changed() == {str(file)}


def test_digests_are_of_the_projects_own_files(tmp_path, file):
    (tmp_path / "build").mkdir()
    (tmp_path / "build/a.o").write_text("")
    ledger = saved(tmp_path, file, tmp_path / "build/a.o", __file__)
    digests = ledger.digests_below(tmp_path, skipped=tmp_path / "build")
    assert digests == {"a.h": hashlib.sha256(b"one").hexdigest()}


@pytest.mark.parametrize(
    "content",
    [
        "",
        "{",
        "[]",
        json.dumps({"version": 2, "state": {"entries": {"a": ["", ""]}, "finished": ["all"]}}),
    ],
)
def test_a_damaged_or_older_ledger_is_empty(tmp_path, content):
    (tmp_path / "ledger.json").write_text(content)
    ledger = Ledger(tmp_path)
    assert (ledger.entries, ledger.finished) == ({}, [])


@pytest.mark.parametrize("seed", range(5))
def test_it_reports_exactly_the_files_whose_content_differs(tmp_path, seed):
    generator, files = random.Random(seed), [tmp_path / name for name in "abcd"]
    recorded = {}
    for step in range(100):
        file = generator.choice(files)
        if generator.random() < 0.2:
            file.unlink(missing_ok=True)
        else:
            file.write_text(generator.choice("xy"))
            os.utime(file, (step, step))  # older than any build
        now = {str(path): path.read_text() for path in files if path.exists()}
        expected = {path for path, text in recorded.items() if now.get(path) != text}
        assert Ledger(tmp_path).changed() == expected
        if generator.random() < 0.3:
            saved(tmp_path, *files)
            recorded = now
