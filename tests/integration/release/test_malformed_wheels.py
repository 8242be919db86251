"""A damaged wheel gets a clear error, and nothing is written outside the scratch folder."""

import os
import random
import stat
import tempfile
import zipfile

import pytest

from opforge.base.errors import BuildError, ConfigError
from opforge.package import wheel_reader
from opforge.verify.audit.checks import audit
from wheel_factory import MACHINE, OLD_SHIM, library, make_wheel, tamper

INFO = "demo-1.0.dist-info"


@pytest.fixture
def wheel(tmp_path):
    members = {"demo/_C.so": library(OLD_SHIM), "demo/a.py": ""}
    return make_wheel(tmp_path, members, tag=f"py3-none-linux_{MACHINE}")


def refused(path, text):
    with pytest.raises(BuildError) as caught:
        audit(path, 100, os.environ)
    assert text in str(caught.value)


def test_missing_file(tmp_path):
    with pytest.raises(ConfigError, match="no wheel at"):
        audit(tmp_path / "absent-1.0-py3-none-any.whl", 100, os.environ)


def test_name_that_is_no_wheel_name(wheel):
    refused(wheel.rename(wheel.with_name("demo.zip")), "not a sound wheel")


@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_truncated(wheel, kept):
    data = wheel.read_bytes()
    wheel.write_bytes(data[: int(len(data) * kept)])
    refused(wheel, "truncated or damaged")


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({f"{INFO}/METADATA": None}, "has no demo-1.0.dist-info/METADATA"),
        ({f"{INFO}/METADATA": "Requires-Dist: torch >>> 2\n"}, "bad requirement"),
        ({f"{INFO}/RECORD": None}, "has no demo-1.0.dist-info/RECORD"),
        ({f"{INFO}/RECORD": "one column\n"}, "path,hash,size"),
        ({"other-1.dist-info/METADATA": ""}, "2 .dist-info folders"),
        ({"demo/_C.so": b"\x7fELF\x02\x01"}, "damaged binary"),
        ({"demo/_opforge.json": "[]"}, "_opforge.json cannot be read"),
        ({"demo/a.py/b.py": ""}, "cannot unpack"),
    ],
)
def test_broken_member(wheel, change, text):
    refused(tamper(wheel, change), text)


@pytest.mark.parametrize("name", ["../escaped", "demo/../../escaped", "{tmp}/escaped"])
def test_member_outside_the_folder(wheel, tmp_path, monkeypatch, name):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    refused(tamper(wheel, {name.format(tmp=tmp_path): "x"}), "not a plain path")
    assert list(tmp_path.iterdir()) == [wheel]


def test_symbolic_link(wheel):
    link = zipfile.ZipInfo("demo/link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with zipfile.ZipFile(wheel, "a") as file:
        file.writestr(link, "..")
    refused(wheel, "symbolic link")


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_member_twice(wheel):
    with zipfile.ZipFile(wheel, "a") as file:
        file.writestr("demo/a.py", "other")
    refused(wheel, "twice")


def test_unpacked_size_and_member_count_are_bounded(wheel, monkeypatch):
    tamper(wheel, {"demo/zeros": bytes(2 << 20)})
    monkeypatch.setattr(wheel_reader, "MAX_UNPACKED_BYTES", 1 << 20)
    refused(wheel, "unpacks to over the limit")
    monkeypatch.setattr(wheel_reader, "MAX_MEMBERS", 3)
    refused(wheel, "more members")


def test_random_damage_never_gives_a_traceback(wheel):
    generator, sound, binary = random.Random(0), wheel.read_bytes(), library(OLD_SHIM)

    def damaged(data):
        data = bytearray(data)
        for _ in range(8):
            data[generator.randrange(len(data))] = generator.randrange(256)
        return bytes(data)

    for _ in range(100):
        wheel.write_bytes(damaged(sound))
        assert not passes(wheel)
        wheel.write_bytes(sound)
        assert not passes(tamper(wheel, {"demo/_C.so": damaged(binary)}))


def passes(wheel):
    try:
        return not audit(wheel, 100, os.environ).failed
    except BuildError:
        return False
