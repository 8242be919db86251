"""The index, as pip and uv see it, and what a failure or a kill leaves of it."""

import functools
import http.server
import itertools
import os
import signal
import subprocess
import sys
import threading

import pytest

from harness import context
from opforge.base.errors import BuildError
from opforge.release.publish import index, transaction
from wheel_factory import make_wheel


def wheel(folder, version, text="", name="demo"):
    members = {f"{name}/__init__.py": f"version = {version!r}  # {text}"}
    return make_wheel(folder, members, name=name, version=version, tag="py3-none-any", requires=())


def publish(root, **wheels):
    with transaction.changing(root, context().log) as change:
        for variant, path in wheels.items():
            index.add(change, variant, path.name.partition("-")[0], [path])


def visible(root):
    """What a web server would serve."""
    paths = (path for path in root.rglob("*") if path.is_file())
    return {
        str(path.relative_to(root)): path.read_bytes()
        for path in paths
        if not path.relative_to(root).parts[0].startswith(".")
    }


@pytest.fixture
def root(tmp_path):
    return tmp_path / "wheels"


@pytest.fixture
def server(root):
    requested = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requested.append(self.path)

    handler = functools.partial(Handler, directory=root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}", requested
        httpd.shutdown()


INSTALLERS = {
    "pip": ["pip", "--isolated", "install", "--no-cache-dir", "--disable-pip-version-check"],
    "uv": ["uv", "pip", "install", "--no-cache", "--no-config", "--python", sys.executable],
}


def install(installer, url, requirement, target):
    command = [sys.executable, "-m", *INSTALLERS[installer], "--index-url", url, "--target", target]
    env = os.environ | {"PIP_CONFIG_FILE": os.devnull}
    return subprocess.run([*command, requirement], env=env, capture_output=True, text=True)


@pytest.mark.parametrize("installer", INSTALLERS)
def test_installers_get_old_and_new_releases(root, server, tmp_path, installer):
    url, requested = server
    publish(root, cpu=wheel(tmp_path, "1.0+cpu"), cu130=wheel(tmp_path, "1.0+cu130"))
    publish(root, cpu=wheel(tmp_path, "1.1+cpu"))
    for requirement, expected in [("demo", "1.1+cpu"), ("demo==1.0", "1.0+cpu")]:
        result = install(installer, f"{url}/cpu", requirement, tmp_path / expected)
        assert result.returncode == 0, result.stderr
        assert repr(expected) in (tmp_path / expected / "demo/__init__.py").read_text()
    assert any(path.endswith(".whl.metadata") for path in requested)


@pytest.mark.parametrize("installer", INSTALLERS)
def test_installers_read_it_from_disk(root, tmp_path, installer):
    publish(root, cpu=wheel(tmp_path, "1.0+cpu", name="my_demo"))
    result = install(installer, (root / "cpu").as_uri(), "My.Demo", tmp_path / "site")
    assert result.returncode == 0, result.stderr


def test_pip_checks_the_hash(root, tmp_path):
    publish(root, cpu=wheel(tmp_path, "1.0+cpu"))
    wheel(root / "cpu/demo", "1.0+cpu", "swapped")
    result = install("pip", (root / "cpu").as_uri(), "demo", tmp_path / "site")
    assert "DO NOT MATCH THE HASHES" in result.stderr


def test_development_wheels_are_neither_listed_nor_touched(root, tmp_path):
    development = wheel(root / "cpu", "9.0")
    publish(root, cpu=wheel(tmp_path, "1.0+cpu"))
    assert development.exists()
    assert not any(b"9.0-" in data for name, data in visible(root).items() if "index." in name)


def test_projects_share_an_index(root, tmp_path):
    publish(root, cpu=wheel(tmp_path, "1.0"))
    publish(root, cpu=wheel(tmp_path, "1.0", name="demo_nightly"))
    page = (root / "cpu/index.html").read_text()
    assert 'href="demo/"' in page
    assert 'href="demo-nightly/"' in page


@pytest.mark.parametrize("file_is_there", [True, False])
def test_a_published_file_is_never_replaced(root, tmp_path, file_is_there):
    published = wheel(tmp_path, "1.0+cpu")
    publish(root, cpu=published)
    publish(root, cpu=published)
    if not file_is_there:  # as when a CI job fetches only the pages
        (root / "cpu/demo" / published.name).unlink()
    before = visible(root)
    with pytest.raises(BuildError, match="already published"):
        publish(root, cu130=wheel(tmp_path, "1.0+cu130"), cpu=wheel(tmp_path, "1.0+cpu", "other"))
    assert visible(root) == before


@pytest.mark.parametrize("damage", [None, "{", '{"files": [{"filename": "x"}]}'])
def test_a_damaged_record_is_not_papered_over(root, tmp_path, damage):
    publish(root, cpu=wheel(tmp_path, "1.0"))
    record = root / "cpu/demo/index.json"
    record.write_text(damage) if damage else record.unlink()
    with pytest.raises(BuildError, match="missing or damaged"):
        publish(root, cpu=wheel(tmp_path, "1.1"))


def killed_at(step, action):
    """Run `action` in a child that gets SIGKILL just before its `step`th change to the disk."""
    if (child := os.fork()) == 0:
        counter = itertools.count()

        def count(event, _):
            changes = ("os.rename", "os.symlink", "os.remove", "os.rmdir")
            if event in changes and next(counter) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.addaudithook(count)
            action()
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def test_a_kill_at_any_step_leaves_all_or_nothing(tmp_path):
    first = {"cpu": wheel(tmp_path, "1.0+cpu")}
    second = {"cpu": wheel(tmp_path, "1.1+cpu"), "cu130": wheel(tmp_path, "1.1+cu130")}
    publish(tmp_path / "model", **first)
    before = visible(tmp_path / "model")
    publish(tmp_path / "model", **second)
    after = visible(tmp_path / "model")

    seen = []
    for step in itertools.count():
        root = tmp_path / str(step)
        publish(root, **first)
        if not killed_at(step, functools.partial(publish, root, **second)):
            break
        seen.append([before, after].index(visible(root)))
        publish(root, **second)
        assert visible(root) == after
        assert not [path for path in root.rglob("*") if path.is_symlink()]
    assert set(seen) == {0, 1}
    assert seen == sorted(seen)
