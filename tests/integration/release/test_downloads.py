"""Which build of torch a release takes, and how it keeps to a small disk."""

import os
from types import SimpleNamespace

import pytest

from harness import context
from opforge.base.errors import ConfigError
from opforge.release import cache, torch_builds
from opforge.toolchain import uv
from opforge.toolchain.platforms import host
from wheel_factory import make_wheel


@pytest.fixture
def find(tmp_path, monkeypatch):
    """The real uv, over one folder for the user's index and one for PyTorch's."""
    folders = {"own": ("2.10.0", "2.11.0", "2.11.0+cpu", "2.12.0"), "cpu": ("2.12.0+cpu",)}
    for folder, versions in folders.items():
        for version in versions:
            make_wheel(tmp_path / folder, {}, name="torch", version=version, requires=())
    attempt = uv.attempt

    def offline(*arguments, environ):
        backends = [word for word in arguments if word.startswith("--torch-backend=")]
        folder = tmp_path / (backends[0].partition("=")[2] if backends else "own")
        rest = [word for word in arguments if word not in backends]
        return attempt(*rest, "--no-index", "--no-config", "-f", folder.as_uri(), environ=environ)

    monkeypatch.setattr(uv, "attempt", offline)
    environ = {"PATH": os.environ["PATH"], "UV_CACHE_DIR": str(tmp_path / "cache")}
    return lambda wanted, label: torch_builds.find(wanted, label, "3.12", host(), environ).version


@pytest.mark.parametrize(
    ("wanted", "label", "expected"),
    [
        ("torch==2.11.*", "cpu", "2.11.0+cpu"),
        ("torch", "cpu", "2.12.0+cpu"),
        ("torch==2.10.*", "cpu", "2.10.0"),
        ("torch==2.11.0", "cu130", "2.11.0"),
        ("torch==2.11.0", None, "2.11.0"),
        ("torch==2.12.0+cpu", None, "2.12.0+cpu"),
    ],
)
def test_a_cpu_build_is_taken_where_there_is_one_and_only_for_the_cpu(
    find, wanted, label, expected
):
    assert find(wanted, label) == expected


@pytest.mark.parametrize("wanted", ["torch==2.9.*", "torch==2.10.0+cpu"])
def test_a_torch_that_does_not_exist(find, wanted):
    with pytest.raises(ConfigError, match="cannot find torch=="):
        find(wanted, "cpu")


def test_a_small_disk_loses_the_torch_that_was_used_longest_ago(tmp_path, monkeypatch):
    own = context(XDG_CACHE_HOME=str(tmp_path))

    def present():
        return sorted(path.name.partition("-")[0] for path in cache.root(own).glob("[!.]*"))

    def use(name):
        return cache.evictable_folder(name, None, os.mkdir, own)

    monkeypatch.setattr(
        cache.shutil, "disk_usage", lambda _: SimpleNamespace(free=(24 - 4 * len(present())) * 1e9)
    )
    cache.folder("toolkit", None, os.mkdir, own)
    assert "UV_NO_CACHE" not in cache.download_variables(own).keys() - os.environ.keys()
    with use("busy"):
        for moment, name in enumerate(["old", "recent", "new"]):
            with use(name) as folder:
                os.utime(folder / ".last-use", (2e9 + moment, 2e9 + moment))
    assert present() == ["busy", "new", "recent", "toolkit"]
    assert cache.download_variables(own)["UV_NO_CACHE"] == "1"
