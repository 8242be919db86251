"""A compiler that tests can interfere with, and readings of what a build did."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

EXPORT = 'extern "C" __attribute__((visibility("default")))'

_WRAPPER = """#!/bin/sh
hook() { [ ! -f "$0.$1" ] || . "$0.$1"; }
command="$*"
case $command in *-###*) command= ;; esac  # a dry run is no step of the build
hook before
%s "$@" %s
status=$?
hook after
exit $status
"""


class Compiler:
    """A script for $CXX, around the real compiler."""

    def __init__(self, path, flags=""):
        self.path = Path(path)
        self.install(flags)

    def install(self, flags):
        write(self.path, _WRAPPER % (shutil.which("c++"), flags), mtime="unchanged")
        self.path.chmod(0o755)

    def once(self, moment, mentioning, script):
        """Run shell code "before" or "after" the next command that holds this text."""
        hook = Path(f"{self.path}.{moment}")
        body = f"rm {shlex.quote(str(hook))}; {script}"
        hook.write_text(f'case "$command" in *{shlex.quote(mentioning)}*) {body} ;; esac\n')

    def write_once(self, moment, mentioning, path, text):
        self.once(moment, mentioning, f"printf %s {shlex.quote(text)} > {shlex.quote(str(path))}")


def write(path, content, mtime="now"):
    """`mtime` is "now", "unchanged", "old" or "future"."""
    path.parent.mkdir(parents=True, exist_ok=True)
    before = path.stat().st_mtime_ns if path.exists() else None
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    times = {"unchanged": before, "old": 10**18, "future": time.time_ns() + 10**12}
    if chosen := times.get(mtime):
        os.utime(path, ns=(chosen, chosen))


def steps(result):
    """What `--explain` printed: each step's title, to its reason."""
    kinds = "configure|generate|compile|link|place|remove"
    return dict(re.findall(rf"(?m)^  (?:\[\S+\] )?((?:{kinds})\b.*?): (.*)$", result.stdout))


def compiled(result):
    return sorted(title.split(" ", 1)[1] for title in steps(result) if title.startswith("compile"))


def cache_counts(result):
    hits, misses = re.search(r"cache: (\d+) hits?, (\d+) miss", result.stdout).groups()
    return int(hits), int(misses)


def tree(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return unused.getsockname()[1]


@contextmanager
def serving(port, *command, **env):
    def answers():
        assert server.poll() is None
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    words = [str(word) for word in command]
    with subprocess.Popen(words, env=os.environ | env, start_new_session=True) as server:
        try:
            wait_for(answers)
            yield
        finally:
            server.terminate()


def path_without(folder, *hidden):
    """A PATH with every program of the present one but these."""
    folder.mkdir()
    for entry in filter(os.path.isdir, os.get_exec_path()):
        for name in set(os.listdir(entry)) - {*hidden, *os.listdir(folder)}:
            (folder / name).symlink_to(os.path.join(entry, name))
    return folder


@contextmanager
def only_sccache(folder, program=None):
    """Yields the variables for builds through a server of our own, with its cache in `folder`."""
    folder.mkdir()
    path, port = path_without(folder / "bin", "ccache", "sccache"), free_port()
    (path / "sccache").symlink_to(program or shutil.which("sccache"))
    env = {"PATH": str(path), "SCCACHE_CONF": os.devnull, "SCCACHE_DIR": str(folder / "cache")}
    env["SCCACHE_SERVER_PORT"] = str(port)
    with serving(port, path / "sccache", SCCACHE_START_SERVER="1", SCCACHE_NO_DAEMON="1", **env):
        yield env
