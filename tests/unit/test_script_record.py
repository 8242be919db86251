"""What makes a project's script run again."""

import os
import subprocess

import pytest

from opforge.base import process
from opforge.compile import scripts
from opforge.inputs import programs, state


def record_of(folder, code):
    project = folder / "project"
    project.mkdir(exist_ok=True)
    (project / "script.py").write_text(
        f"import glob, importlib.util, os, pathlib, threading\n{code}"
    )
    command = [*process.tool_module("opforge.inputs.script"), folder / "report", "script.py"]
    subprocess.run(command, cwd=project, check=True)
    return scripts.ScriptReport(folder / "report", os.environ).as_record("key", [])


def reason(record):
    return scripts.reason_to_run(record, "key", state.Checker(os.environ))


def shell(folder, text):
    (folder / "project").mkdir(exist_ok=True)
    subprocess.run(text, shell=True, cwd=folder / "project", check=True, capture_output=True)


@pytest.mark.parametrize(
    ("code", "change"),
    [
        ("importlib.util.find_spec('new')", "touch new.py"),
        ("try: import new\nexcept ImportError: pass", "mkdir new; touch new/__init__.py"),
        ("try: import a.new\nexcept ImportError: pass", "touch a/new.py"),
        ("os.path.getsize('file')", "echo more >> file"),
        ("pathlib.Path('file').stat().st_mtime", "touch -d 2001-01-01 file"),
        ("os.access('new', os.R_OK)", "touch new"),
        ("os.access('file', os.X_OK)", "chmod +x file"),
        ("os.path.lexists('new')", "ln -s nowhere new"),
        ("os.path.realpath('link')", "ln -sfn other link"),
        ("glob.glob('*/src/*.c')", "mkdir a/src"),
        ("os.listdir()", "touch .hidden"),
        ("[entry.is_dir() for entry in os.scandir()]", "rm file; mkdir file"),
        ("threading.Timer(0.05, lambda: open('file').read()).start()", "echo more >> file"),
        ("open('table.py', 'w').close()", "rm table.py"),
        ("os.system('git describe --tags --always')", "git tag v1"),
        ("os.system('echo a | git check-attr --stdin b')", "echo 'a b' > a/.gitattributes"),
        (
            "os.environ['PATH'] += ':' + os.path.abspath('a'); os.system('which mine')",
            "install /dev/null a/mine",
        ),
        (
            "import subprocess\n"
            "subprocess.run('mine -V', shell=True, env={'PATH': os.path.abspath('a')})",
            "install /dev/null a/mine",
        ),
        ("os.popen('git status --porcelain | head -n 1').read()", "echo more >> file"),
    ],
)
def test_a_change_to_what_it_looked_at(tmp_path, code, change):
    commit = "git init; git add .; git -c user.name=a -c user.email=a@b commit -m c"
    shell(tmp_path, f"touch file script.py; mkdir a; ln -s file link; {commit}")
    record = record_of(tmp_path, code)
    assert reason(record) is None
    shell(tmp_path, change)
    assert reason(record)


def test_its_own_writes_and_a_touch_are_no_change(tmp_path):
    shell(tmp_path, "touch file")
    record = record_of(tmp_path, "open('file'); os.listdir(); os.mkdir('new'); open('new/a', 'w')")
    shell(tmp_path, "touch -d 2001-01-01 file")
    assert reason(record) is None


def test_an_edit_while_it_runs_shows(tmp_path):
    shell(tmp_path, "touch file")
    unseen_write = "import ctypes; ctypes.CDLL(None).system(b'echo more >> file')"
    record = record_of(tmp_path, f"open('file').read(); {unseen_write}")
    assert scripts.changed_meanwhile(record, tmp_path, os.environ) == str(tmp_path / "project/file")


@pytest.mark.parametrize(("code", "notices"), [("list(os.environ)", True), ("", False)])
def test_a_new_variable_counts_for_a_script_that_lists_them(tmp_path, monkeypatch, code, notices):
    record = record_of(tmp_path, code)
    monkeypatch.setenv("A_NEW_VARIABLE", "1")
    assert bool(reason(record)) == notices


def test_no_variables_value_is_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "a-secret")
    record_of(tmp_path, "os.system('./absent ' + os.environ['TOKEN'])").save(tmp_path / "record")
    assert b"a-secret" not in (tmp_path / "record").read_bytes()
    assert not (tmp_path / "report").exists()


def test_an_unknown_program_makes_it_run_every_time(tmp_path):
    assert "cp script.py copy" in reason(record_of(tmp_path, "os.system('cp script.py copy')")).text


@pytest.mark.parametrize(
    "code",
    [
        "os.fork() or os._exit(0)",
        "import socket; socket.socket(socket.AF_UNIX).connect_ex('absent')",
        "import multiprocessing; multiprocessing.get_context('spawn').Process(target=int).start()",
    ],
)
def test_work_in_another_process_makes_it_run_every_time(tmp_path, code):
    record = record_of(tmp_path, f"if __name__ == '__main__': {code}")
    assert "cannot be known" in reason(record).text


@pytest.mark.parametrize(
    ("command", "is_question"),
    [
        ("cc --version", True),
        ("c++ -dumpfullversion -dumpversion", True),
        ("absent-nvcc -V | grep release | cut -d, -f2", True),
        ("git -C . rev-parse --short HEAD 2>/dev/null", True),
        ("git submodule update --init csrc/cutlass", True),
        ("cc -fopenmp -c /gone/t.c -o /gone/t.o", True),
        ("echo | cc -x c -E -", True),
        ("cc -c real.c -o real.o", False),
        ("cc -I. -c /gone/t.c", False),
        ("./tool --version", False),
        ("cc -v", True),
        ("ninja -v", False),
        ("absent-tool spec.txt", False),
        ("/gone/tool", False),
        ("git tag v2", False),
        ("git checkout main", False),
        ("git config user.name me", False),
        ("cc --version > version.txt", False),
        ("cc --version; make", False),
        ("echo $(cat real.c)", False),
        ("sh tool", False),
        ("/usr/bin/env -uHOME PATH=/bin ldconfig -p", True),
        ("/usr/bin/env -uHOME make", False),
    ],
)
def test_the_usual_questions_are_told_from_other_programs(tmp_path, command, is_question):
    (tmp_path / "real.c").touch()
    (tmp_path / "tool").touch(0o755)
    assert programs.is_question(["/bin/sh", "-c", command], str(tmp_path)) == is_question


@pytest.mark.parametrize("code", ["os.system('uname -r')", "open('/proc/cpuinfo').read()"])
def test_facts_of_the_hardware_hold_until_the_next_boot(tmp_path, monkeypatch, code):
    record = record_of(tmp_path, code)
    assert reason(record) is None
    digest = state._digest
    monkeypatch.setattr(state, "_digest", lambda p: "other" if p == state.BOOT_ID else digest(p))
    assert reason(record).path == state.BOOT_ID
