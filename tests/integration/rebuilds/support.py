"""A compiler that tests can interfere with, and readings of what a build did."""

import os
import re
import shlex
import shutil
import time
from pathlib import Path

EXPORT = 'extern "C" __attribute__((visibility("default")))'

_WRAPPER = """#!/bin/sh
hook() { [ ! -f "$0.$1" ] || . "$0.$1"; }
command="$*"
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
