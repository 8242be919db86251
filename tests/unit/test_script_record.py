"""What makes a project's script run again."""

import os
import shutil
import subprocess
import sys
import time

import pytest
from opforge.compile.staleness.script_record import RUNNER, ScriptRecord


def record_of(folder, code, runner=RUNNER):
    (folder / "script.py").write_text(f"import importlib.util, os, threading\n{code}")
    record = ScriptRecord(folder / "record", os.environ)
    record.forget()
    command = [sys.executable, "-B", runner, record.report, "script.py"]
    subprocess.run(command, cwd=folder, check=True)
    assert record.save("question", time.time_ns(), lambda path: True, []) is None
    return record


@pytest.mark.parametrize(
    ("code", "change"),
    [
        ("importlib.util.find_spec('new')", "touch new.py"),
        ("try: import new\nexcept ImportError: pass", "mkdir new; touch new/__init__.py"),
        ("os.path.getsize('file')", "echo more >> file"),
        ("os.access('new', os.R_OK)", "touch new"),
        ("os.path.realpath('link')", "ln -sfn other link"),
        ("threading.Timer(0.05, lambda: open('file').read()).start()", "echo more >> file"),
        ("open('table.py', 'w').close()", "rm table.py"),
    ],
)
def test_a_change_to_what_it_looked_at(tmp_path, code, change):
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to("file")
    record = record_of(tmp_path, code)
    assert record.reason_to_run("question") is None
    subprocess.run(change, shell=True, cwd=tmp_path, check=True)
    assert record.reason_to_run("question")


@pytest.mark.parametrize(("code", "notices"), [("list(os.environ)", True), ("", False)])
def test_a_new_variable_counts_for_a_script_that_lists_them(tmp_path, monkeypatch, code, notices):
    record = record_of(tmp_path, code)
    monkeypatch.setenv("A_NEW_VARIABLE", "1")
    assert bool(record.reason_to_run("question")) == notices


def test_the_runner_knows_the_projects_code_though_it_is_installed_itself(tmp_path):
    (tmp_path / "site-packages").mkdir()
    runner = shutil.copy(RUNNER, tmp_path / "site-packages")
    assert record_of(tmp_path, "os.system('true')", runner).programs == ["true"]
