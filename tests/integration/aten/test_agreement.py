"""The same sources, built against ATen and on the stable ABI, do the same."""

import json
import os
from pathlib import Path

import pytest

from harness import run
from integration.aten import operator_calls

pytestmark = pytest.mark.slow

PARTS = 4  # with more calls in one file, ATen's own headers need too much memory


def observed(project, is_stable, *arguments):
    project.rebuild(USE_STABLE_ABI=int(is_stable), USE_CUDA=0)
    return run(project.python, "observe.py", *arguments, cwd=project.root, timeout=3600).stdout


def test_what_is_written_by_hand_agrees(copy_project):
    theirs, ours = (json.loads(observed(copy_project("aten_spelling"), on)) for on in (0, 1))
    assert len(theirs) > 1500
    assert ours == theirs


@pytest.mark.parametrize("part", range(PARTS))
def test_every_generated_operator_agrees(copy_project, torch_python, part):
    folder = run(torch_python, "-c", "import torchgen; print(*torchgen.__path__)").stdout.strip()
    schemas = Path(folder, "packaged/ATen/native/native_functions.yaml")
    seed, projects = os.environ.get("OPFORGE_TEST_SEED", "0"), []

    def outcomes(project, *titles, **env):
        said = run(
            project.python, "observe.py", seed, *titles, cwd=project.root, timeout=3600, **env
        )
        lines = (json.loads(line[6:]) for line in said.stdout.split("\n") if line[:6] == "FOUND ")
        return {(title, attempt): found for title, attempt, found in lines}

    for is_stable in (0, 1):
        projects.append(project := copy_project("aten_operators"))
        names = operator_calls.write(project, schemas, slice(part, None, PARTS))
        project.rebuild(USE_STABLE_ABI=is_stable, USE_CUDA=0)
    theirs, ours = map(outcomes, projects)
    differing = {
        key: (found, ours.get(key)) for key, found in theirs.items() if ours.get(key) != found
    }
    # With senseless arguments some kernels go past their memory, and ATen then differs from itself.
    for filling in (1, 85, 170) if differing else ():
        again = outcomes(projects[0], *{title for title, _ in differing}, MALLOC_PERTURB_=filling)
        erratic = {key[0] for key in differing if again.get(key) != theirs[key]}
        differing = {key: pair for key, pair in differing.items() if key[0] not in erratic}
        if not differing:
            break
    ran = {title.split()[0] for (title, _), found in theirs.items() if found.startswith("ok")}
    print(f"{len(theirs)} calls of {len(names)} operators; {len(ran)} gave a result")
    assert not differing, json.dumps([*differing.items()], indent=1)
    assert len(ran) > len(names) / 2
