"""What a rebuild leaves undone, and what it says of the rest."""

import json
import os
import signal
import subprocess

import pytest
import yaml

from harness import Project, opforge, opforge_command, run
from integration.rebuilds.support import compiled, steps, wait_for

# Prints, at exit, every program started, every file written and every module imported.
OBSERVER = """
import atexit, json, os, sys
events = []
def note(event, details):
    writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event in ("subprocess.Popen", "os.rename", "os.remove"):
        events.append(str(details[0]))
sys.addaudithook(note)
sys.dont_write_bytecode = True
atexit.register(lambda: print(json.dumps([events, list(sys.modules)])))
"""


def touch(project, pattern):
    for path in project.root.glob(pattern):
        os.utime(path)


def test_the_second_run_starts_nothing_and_writes_nothing(demo, own_target):
    demo.python = own_target
    demo.write("proto/a.proto", 'syntax = "proto3";\nmessage A {}\n')
    demo.configure(protos={"root": "proto", "package": "demo.proto"}, headers=["csrc/include"])
    demo.opforge("rebuild")

    command = opforge_command("rebuild", demo.root, "--python", own_target)
    command[3] = OBSERVER + command[3]

    def observed(**variables):
        *printed, last = run(*command, **variables).stdout.splitlines()
        assert printed[-1].startswith("Up to date in ")
        return printed[:-1], *json.loads(last)

    short_cut, events, modules = observed()
    assert events == []
    assert [name for name in modules if name.startswith("opforge.")] == [
        *("opforge.inputs", "opforge.inputs.state", "opforge.inputs.record", "opforge.cli.idle"),
        "opforge.cli",
    ]
    # Under other variables it has to look, and leaves a new note for the short cut.
    printed, events, modules = observed(UNRELATED=1)
    assert printed == short_cut
    assert {os.path.basename(os.path.dirname(path)) for path in events} == {".opforge", "idle"}
    assert not {"torch", "setuptools", "pip", "yaml", "tomlkit", "packaging"} & set(modules)


def test_touches_python_edits_and_flags_flipped_back_compile_nothing(demo):
    demo.write("csrc/other.cpp", '#include "answer.h"\nint other() { return kAnswer; }\n')
    demo.rebuild()

    touch(demo, "[!b]*/**/*.*")
    assert steps(demo.rebuild()) == {}
    demo.write("src/demo/__init__.py", "print(1)\n")
    demo.write("src/demo/new.py", "")
    assert steps(demo.rebuild()) == {}

    touch(demo, "csrc/**/*.*")
    demo.edit("csrc/other.cpp", "kAnswer;", "1;")
    assert compiled(demo.rebuild()) == ["csrc/other.cpp"]
    touch(demo, "csrc/**/*.*")
    demo.write("csrc/added.cpp", "")
    assert compiled(demo.rebuild()) == ["csrc/added.cpp"]
    demo.edit("csrc/include/answer.h", "#pragma", "// edited\n#pragma")
    assert compiled(demo.rebuild()) == ["csrc/answer.cpp", "csrc/other.cpp"]

    demo.rebuild(USE_FAST=1)
    assert demo.call() == 1142
    assert {title.split()[0] for title in steps(demo.rebuild())} == {"place"}
    assert demo.call() == 42
    assert "nothing compiled" in demo.opforge("wheel").stdout


@pytest.mark.long
def test_a_change_to_ops_yaml_compiles_only_the_files_that_it_concerns(tmp_path, target):
    opforge("init", tmp_path / "ours")
    project = Project(tmp_path / "ours", target)
    project.rebuild()
    document = yaml.safe_load((project.root / "ops.yaml").read_text())

    def after_saving():
        project.write("ops.yaml", yaml.safe_dump(document))
        return [name for name in compiled(project.rebuild()) if name.startswith("csrc/")]

    document["operators"][0]["doc"] = "Other words."
    project.write("ops.yaml", yaml.safe_dump(document))
    assert compiled(project.rebuild()) == []
    assert "Other words." in (project.root / "src/ours/include/ours/ops.h").read_text()

    added = {"schema": "count_up(int n) -> int", "dispatch": {"composite": "count_up"}}
    document["operators"].insert(0, added)
    project.write(
        "csrc/count.cpp",
        "#include <ours/kernels.h>\nint64_t ours::count_up(int64_t n) { return n + 1; }",
    )
    assert after_saving() == ["csrc/count.cpp"]
    assert project.evaluate("import torch, ours; print(torch.ops.ours.count_up(1))") == "2"

    added["schema"] = "count_up(float n) -> int"
    project.write("ops.yaml", yaml.safe_dump(document))
    assert "count.cpp:2" in project.rebuild(expect=1).output


def test_explain_gives_each_step_its_cause(demo):
    def explained():
        return {k: v for k, v in steps(demo.rebuild()).items() if not k.startswith("place")}

    assert explained()["configure"] == "this is a new build folder"

    demo.edit("csrc/include/answer.h", "42", "43")
    assert explained() == {
        "compile csrc/answer.cpp": "csrc/include/answer.h changed",
        "link demo/_C.so": "csrc/answer.cpp was compiled",
    }

    next(demo.root.glob("build/**/_C.so")).write_bytes(b"")
    assert explained() == {"link demo/_C.so": "package/demo/_C.so is missing or was altered"}

    demo.configure("libraries", "demo._C", defines=["MORE"])
    reasons = explained()
    assert reasons["configure"] == "the settings or the list of files changed"
    assert reasons["compile csrc/answer.cpp"] == "its command changed"

    (demo.root / "src/demo/_C.so").unlink()
    assert steps(demo.rebuild()) == {"place src/demo/_C.so": "it differs from the build's"}


def test_watch_rebuilds_on_each_save_and_outlives_errors(demo, tmp_path):
    log = tmp_path / "log"
    demo.write("elsewhere/value.h", "constexpr int kAnswer = 1;\n")

    def save_and_wait(name, text):
        rests = log.read_text().count("Watching")
        demo.write(name, text)
        wait_for(lambda: log.read_text().count("Watching") > rests)

    command = opforge_command("rebuild", demo.root, "--python", demo.python, "--no-link", "--watch")
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as watcher:
        try:
            wait_for(lambda: "Watching" in log.read_text())
            save_and_wait("csrc/include/answer.h", '#include "../../elsewhere/value.h"\n')
            assert demo.call() == 1
            save_and_wait("elsewhere/value.h", "constexpr int kAnswer = 2;\n")
            assert demo.call() == 2
            save_and_wait("csrc/new.cpp", '#include "../elsewhere/broken.h"\n')
            assert "error: the build failed" in log.read_text()
            demo.write("elsewhere/broken.h", "#error broken\n")
            save_and_wait("csrc/new.cpp", '#include "../elsewhere/broken.h"\n\n')
            save_and_wait("elsewhere/broken.h", "")
            assert log.read_text().splitlines()[-2].startswith("Built demo")
        finally:
            watcher.send_signal(signal.SIGINT)
    assert "Traceback" not in log.read_text()
