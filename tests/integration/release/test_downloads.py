"""Which build of torch a release takes, and how it keeps to a small disk."""

import os
from types import SimpleNamespace

import pytest

from harness import context
from opforge.base.errors import ConfigError
from opforge.release import cache, torch_builds
from opforge.toolchain import downloads, uv
from opforge.toolchain.platforms import host
from opforge.toolchain.platforms.linux import GLIBC
from wheel_factory import MACHINE, make_wheel


@pytest.fixture
def find(tmp_path, monkeypatch):
    """The real uv, over one folder for the user's index and one for PyTorch's."""
    folders = {"own": ("2.10.0", "2.11.0", "2.11.0+cpu", "2.12.0"), "cpu": ("2.12.0+cpu",)}
    for folder, versions in folders.items():
        for version in versions:
            make_wheel(tmp_path / folder, {}, name="torch", version=version, requires=())
    as_published = {"name": "torch", "tag": f"py3-none-linux_{MACHINE}"}
    make_wheel(tmp_path / "cpu", {}, version="2.6.0+cpu", requires=(), **as_published)
    rocm = tmp_path / "rocm6.4"
    make_wheel(rocm, {}, version="2.11.0+rocm6.4", requires=["triton-rocm==3"], **as_published)
    make_wheel(rocm, {}, name="triton_rocm", version="3", requires=())
    attempt = uv.attempt

    def offline(*arguments, environ):
        if "--help" in arguments:
            return attempt(*arguments, environ=environ)
        backends = [word for word in arguments if word.startswith("--torch-backend=")]
        folder = tmp_path / (backends[0].partition("=")[2] if backends else "own")
        rest = [word for word in arguments if word not in backends]
        return attempt(*rest, "--no-index", "--no-config", "-f", folder.as_uri(), environ=environ)

    monkeypatch.setattr(uv, "attempt", offline)
    environ = {"PATH": os.environ["PATH"], "UV_CACHE_DIR": str(tmp_path / "cache")}
    return lambda wanted, label: torch_builds.find(wanted, label, "3.12", host(), environ)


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
    assert find(wanted, label).version == expected


@pytest.mark.parametrize("wanted", ["torch==2.9.*", "torch==2.10.0+cpu"])
def test_a_torch_that_does_not_exist(find, wanted):
    with pytest.raises(ConfigError, match="cannot find torch=="):
        find(wanted, "cpu")


def test_a_label_that_uv_does_not_know_is_not_taken_for_a_missing_build(find):
    with pytest.raises(ConfigError, match="upgrade uv"):
        find("torch==2.11.0", "cu999")


@pytest.mark.long
@pytest.mark.parametrize(
    ("wanted", "names"),
    [("torch==2.6.0+cpu", ["torch"]), ("torch==2.11.0+rocm6.4", ["torch", "triton_rocm"])],
)
def test_pip_can_download_what_only_pytorchs_index_has(find, tmp_path, wanted, names):
    found, environ = find(wanted, None), {"PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull}
    downloads.wheels([found.requirement, *found.companions], host(), "3.12", tmp_path, environ)
    assert sorted(path.name.partition("-")[0] for path in tmp_path.glob("*.whl")) == names


def test_conda_solves_for_the_glibc_of_manylinux(tmp_path):
    (client := tmp_path / "micromamba").write_text(
        '#!/bin/sh\necho $CONDA_OVERRIDE_GLIBC > "$0.txt"'
    )
    client.chmod(0o755)
    downloads.install_from_conda("ccache", tmp_path, ["ccache"], {"PATH": str(tmp_path)})
    assert client.with_suffix(".txt").read_text().strip() == GLIBC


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
