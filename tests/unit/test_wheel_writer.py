"""Writing a wheel, and rewriting its metadata."""

import tracemalloc
import zipfile

import pytest
from installer.sources import WheelFile

from opforge.base.errors import ConfigError
from opforge.package import dist_info, relabel, wheel_writer
from opforge.package.dist_info import Identity

METADATA = b"Metadata-Version: 2.4\nName: My.Ops\nVersion: 1.0+cpu\nRequires-Dist: torch>=2\n"
README = b"\nVersion: 0\nName: other\n"
TAGS = "1-py3-none-linux_x86_64.manylinux_2_28_x86_64"


@pytest.fixture
def members(tmp_path):
    script = tmp_path / "script"
    script.write_text("#!python\n")
    script.chmod(0o770)
    return {
        "my_ops-1.0+cpu.dist-info/METADATA": METADATA + README,
        "my_ops-1.0+cpu.dist-info/RECORD": b"outdated",
        "my_ops-1.0+cpu.data/scripts/run": script,
        "ops/a,b.py": b"",
        "ops/vendored-2.dist-info/RECORD": b"kept",
    }


def modes(wheel):
    with WheelFile.open(wheel) as checked:
        checked.validate_record()
    with zipfile.ZipFile(wheel) as archive:
        return [(item.filename, item.external_attr >> 16 & 0o777) for item in archive.infolist()]


def test_the_same_members_give_the_same_sound_wheel(members, tmp_path):
    first = wheel_writer.write(members, TAGS, tmp_path / "first", {})
    second = wheel_writer.write(dict(reversed(members.items())), TAGS, tmp_path / "second", {})
    assert first.name == f"my_ops-1.0+cpu-{TAGS}.whl"
    assert first.read_bytes() == second.read_bytes()
    assert modes(first) == [
        ("my_ops-1.0+cpu.data/scripts/run", 0o755),
        ("ops/a,b.py", 0o644),
        ("ops/vendored-2.dist-info/RECORD", 0o644),
        ("my_ops-1.0+cpu.dist-info/METADATA", 0o644),
        ("my_ops-1.0+cpu.dist-info/RECORD", 0o644),
    ]


@pytest.mark.parametrize(("epoch", "year"), [("0", 1980), ("1700000000", 2023), ("9" * 20, 2107)])
def test_members_are_dated_by_the_variable(members, tmp_path, epoch, year):
    wheel = wheel_writer.write(members, TAGS, tmp_path, {"SOURCE_DATE_EPOCH": epoch})
    with zipfile.ZipFile(wheel) as archive:
        assert {item.date_time[0] for item in archive.infolist()} == {year}


def test_no_member_is_held_in_memory(members, tmp_path):
    with open(tmp_path / "large", "wb") as file:
        file.truncate(64 << 20)
    tracemalloc.start()
    try:
        wheel = wheel_writer.write(members | {"ops/_C.so": tmp_path / "large"}, TAGS, tmp_path, {})
        relabel.with_version(wheel, "1.0", tmp_path, {})
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def test_a_name_that_is_not_utf8_is_refused(members, tmp_path):
    with pytest.raises(ConfigError, match="not UTF-8"):
        wheel_writer.write(members | {"ops/\udcff": b""}, TAGS, tmp_path / "out", {})
    assert not [*(tmp_path / "out").iterdir()]


@pytest.mark.parametrize("readme", [README, b""])
def test_another_identity_and_more_requirements(members, readme):
    members["my_ops-1.0+cpu.dist-info/METADATA"] = METADATA + readme
    changed = dist_info.rewritten(members, Identity("New-Ops", None, "x"), ["torch >= 2", "numpy"])
    assert sorted(changed)[:2] == [
        "new_ops-1.0+cpu.x.data/scripts/run",
        "new_ops-1.0+cpu.x.dist-info/METADATA",
    ]
    assert dist_info.only(changed) == {
        "new_ops-1.0+cpu.x.dist-info/METADATA": b"Metadata-Version: 2.4\nName: New-Ops\n"
        b"Version: 1.0+cpu.x\nRequires-Dist: torch>=2\nRequires-Dist: numpy\n" + readme
    }


def test_relabelling_changes_only_the_version(members, tmp_path):
    labelled = wheel_writer.write(members, TAGS, tmp_path, {})
    plain = relabel.with_version(labelled, "1.0", tmp_path, {})
    assert plain.name == f"my_ops-1.0-{TAGS}.whl"
    assert modes(plain) == [(name.replace("+cpu", ""), mode) for name, mode in modes(labelled)]
    folder = relabel.dist_info_with_version(labelled, "1.0", tmp_path / "metadata")
    assert [file.name for file in folder.iterdir()] == ["METADATA"]
    expected = METADATA.replace(b"+cpu", b"") + README
    with zipfile.ZipFile(plain) as archive:
        assert archive.read(f"{folder.name}/METADATA") == expected
    assert (folder / "METADATA").read_bytes() == expected
