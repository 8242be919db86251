"""What opforge makes of the commands of a project that has its own CMake."""

import json
import shlex
from types import SimpleNamespace

import pytest

from opforge.setup_py.cmake.trace import BuildInputs
from opforge.setup_py.driver import cmake_calls


@pytest.mark.parametrize(
    ("command", "configured", "built"),
    [
        ("cmake -S . -B out -G Ninja", "out", None),
        ("/bin/cmake -Bout -D A=1 .", "out", None),
        ("cmake -DA=1 .", ".", None),
        ("cmake -E touch .", None, None),
        ("cmake --preset=fast .", None, None),
        ("cmake --build out --target install", None, "out"),
        ("make -j2 -C out", None, "out"),
        ("make -f other.mk", None, None),
    ],
)
def test_the_folder_of_a_call(tmp_path, command, configured, built):
    (tmp_path / "CMakeLists.txt").touch()
    words, folder = shlex.split(command), str(tmp_path)
    places = configured and {"source": folder, "build": str(tmp_path / configured)}
    assert cmake_calls.configured(words, folder) == places
    assert cmake_calls.built(words, folder) == (built and str(tmp_path / built))


@pytest.mark.parametrize(
    ("call", "is_known"),
    [
        (
            "execute_process COMMAND py -c 'import torch; print(torch.utils.cmake_prefix_path)'",
            True,
        ),
        ("execute_process COMMAND py -m pybind11 --cmakedir OUTPUT_VARIABLE a", True),
        ("execute_process COMMAND git rev-parse HEAD", True),
        ("execute_process COMMAND py -c 'import mine; print(mine.VERSION)'", False),
        ("execute_process COMMAND py -c 'print(open(1).read())'", False),
        ("execute_process COMMAND py generate.py", False),
        ("add_custom_target docs COMMAND doxygen", True),
        ("add_custom_target stamp ALL COMMAND date", False),
        ("add_custom_command OUTPUT a.c COMMAND generate ./templates", False),
        ("add_custom_command TARGET a POST_BUILD COMMAND cmake -E copy a b", True),
        ("add_custom_command TARGET a POST_BUILD COMMAND py stubs.py", False),
        ("install CODE 'message(a)'", False),
    ],
)
def test_which_steps_have_known_inputs(tmp_path, call, is_known):
    (tmp_path / "templates").mkdir()
    name, *arguments = shlex.split(call)
    entry = {"cmd": name, "args": arguments, "file": f"{tmp_path}/CMakeLists.txt"}
    (tmp_path / "trace").write_text(json.dumps(entry))
    target = SimpleNamespace(python=SimpleNamespace(executable="py"))
    plan = SimpleNamespace(
        project=SimpleNamespace(root=tmp_path, real_build_root=tmp_path), target=target
    )
    found = BuildInputs(tmp_path / "trace", plan, f"{tmp_path}/build", {})
    assert (not found.unknown) == is_known
