"""What is derived from formulas is right or raises, and torch.compile follows their edits."""

import json
import shutil

import pytest

from harness import REPOSITORY, Project, run
from opforge.codegen.operators import spec

pytestmark = pytest.mark.long

DECLARED = spec.load(REPOSITORY / "tests/projects/formulas/ops.yaml").operators
# By the first word of an operator's name, the derivatives that it must have.
MUST_HAVE = {
    "whole": ["gradient", "tangent", "second"],
    "tangent": ["gradient", "tangent"],
    "gradient": ["gradient"],
    "odd": [],
}
NAMES = [op.schema.name for op in DECLARED if op.schema.name.partition("_")[0] in MUST_HAVE]


@pytest.fixture(scope="module")
def built(copy_project):
    project = copy_project("formulas")
    project.rebuild(USE_CUDA=0)
    return project


def outcomes_of(project, backend, names):
    script, path = project.root / "derivatives.py", project.root / "src"
    return json.loads(run(project.python, script, backend, *names, PYTHONPATH=path).stdout)


@pytest.fixture(scope="module")
def outcomes(built):
    return outcomes_of(built, "eager", NAMES)


def check(name, found):
    assert not [way for ways in found.values() for way in ways if ways[way] == "wrong"]
    for kind in MUST_HAVE[name.partition("_")[0]]:
        assert set(found[kind].values()) == {"right"}, found[kind]


@pytest.mark.parametrize("name", NAMES)
def test_a_derivative_is_right_or_raises(outcomes, name):
    check(name, outcomes[name])


def test_the_error_names_the_step_and_a_fix(outcomes):
    problem, fix = outcomes["gradient_constant"]["tangent"]["jvp"].splitlines()
    assert problem.startswith("formulas::gradient_constant lacks this derivative")
    assert problem.endswith("through `formulas::constant_backward`")
    assert fix.startswith("  fix: ")


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_a_compiled_derivative_is_right_or_raises(built, backend):
    names = ["whole_composite", "whole_mask", "tangent_detach", "gradient_hidden_pole"]
    for name, found in outcomes_of(built, backend, names).items():
        check(name, found)


@pytest.fixture
def copy(built, tmp_path):
    root = shutil.copytree(built.root, tmp_path / "copy", ignore=shutil.ignore_patterns("build"))
    return Project(root, built.python)


def printed_by(project, script, **environ):
    path = f"{project.root / 'src'}:{project.root / 'elsewhere'}"
    script = f"import formulas, torch\n{script}"
    return run(project.python, "-c", script, PYTHONPATH=path, **environ).stdout.split()


def test_the_cache_tag_follows_all_that_the_package_can_trace(copy):
    copy.write("elsewhere/direct.py", "def f():\n    from indirect.deep import FACTOR\n")
    copy.write("elsewhere/indirect/deep.py", "FACTOR = 1\n")
    copy.write("elsewhere/unrelated.py", "")
    copy.write("elsewhere/site-packages/installed.py", "")
    copy.write("elsewhere/site-packages/installed-1.dist-info/RECORD", "installed.py,sha256=a,0\n")
    copy.write("src/formulas/fakes.py", "import direct, installed\n")
    copy.write("common/linked.py", "")
    (copy.root / "src/formulas/common").symlink_to("../../common")
    (copy.root / "common/circle").symlink_to(".")
    edits = {
        "common/linked.py": True,
        "src/formulas/kernels.py": True,
        "src/formulas/fakes.py": True,
        "src/formulas/_C.so": True,
        "elsewhere/indirect/deep.py": True,
        "elsewhere/site-packages/installed-1.dist-info/RECORD": True,
        "elsewhere/unrelated.py": False,
    }
    # A new import of the module stands for a new process, which would take seconds.
    script = f"""
import importlib, os, sys, time
from formulas import _opforge_cache_key as key
os.chdir({str(copy.root)!r})
sys.path.append(os.path.abspath("elsewhere/site-packages"))
def tag():
    importlib.reload(key)._STARTED = time.time() + 1
    return torch.compiler.config.cache_key_tag
for name in {list(edits)}:
    before = tag()
    with open(name, "a") as file:
        file.write("# edited\\n")
    print(tag() != before)
"""
    assert printed_by(copy, script) == [str(changes) for changes in edits.values()]


def test_the_cache_tag_holds_in_each_thread_and_keeps_the_users(built, copy):
    script = """
import threading
def show():
    print(torch.compiler.config.cache_key_tag)
show()
thread = threading.Thread(target=show)
thread.start(), thread.join()
torch.compiler.config.cache_key_tag = "mine"
show()
open(formulas.__file__, "a").write("# saved while the old code runs")
show(), show()
"""
    first, in_thread, assigned, *after_an_edit = printed_by(copy, script)
    assert (in_thread, assigned) == (first, f"mine{first}")
    assert len({assigned, *after_an_edit}) == 3
    elsewhere = printed_by(built, "print(torch.compiler.config.cache_key_tag)")
    assert elsewhere == [first]


@pytest.mark.slow
def test_inductor_serves_its_cache_until_an_edit(copy, tmp_path):
    script = """
from torch._dynamo.utils import counters
x, ops = torch.ones(1, requires_grad=True), formulas._ops
torch.compile(lambda x: ops.whole_plain(x) + ops.whole_composite(x))(x).backward()
print(int(x.grad), counters["aot_autograd"]["autograd_cache_hit"])
"""

    def gradient_and_hits():
        return printed_by(copy, script, TORCHINDUCTOR_CACHE_DIR=tmp_path / "inductor")

    assert gradient_and_hits() == ["8", "0"]
    assert gradient_and_hits() == ["8", "1"]
    copy.edit("ops.yaml", "grad * (3 * x**2 + 1)", "grad * (3 * x**2 + 2)")
    copy.rebuild(USE_CUDA=0)
    assert gradient_and_hits() == ["9", "0"]
    copy.edit("src/formulas/kernels.py", "ruled_backward(g, x)", "ruled_backward(2 * g, x)")
    assert gradient_and_hits() == ["13", "0"]
