"""Versions, autograd, Python kernels and <opforge/kernel.h>. The checks run in the target."""

import json
import re
import shutil

import pytest

from harness import Project, context, run
from opforge import runtime
from opforge.base.errors import BuildError
from opforge.verify.contract import rules

pytestmark = pytest.mark.long

WITHOUT_CPP = [
    "formulas_are_right",
    "formulas_serve_every_transform",
    "a_saved_result_is_not_taken_for_a_constant",
    "an_operator_can_be_constant",
    "autograd_does_not_look_inside_a_python_kernel",
    "a_result_does_not_inherit_the_derivative_of_an_argument",
    "a_fake_is_like_the_kernel",
    "a_python_kernel_serves_the_gpu",
    "a_gpu_tensor_without_a_kernel_gets_one_sentence",
    "a_kernel_that_is_registered_later_runs",
]
CHECKS = [
    "every_mutated_argument_gets_a_new_version",
    "backward_notices_a_mutation",
    "inference_tensors_can_be_mutated",
    "a_mutation_is_not_differentiated",
    "a_parameter_can_be_updated",
    "a_missing_rule_raises",
    "a_missing_rule_raises_for_other_kinds_of_tensor",
    "autograd_does_not_look_inside_a_compiled_kernel",
    "a_function_gives_the_gradient",
    "a_rule_by_hand_is_right_or_raises",
    "the_header_checks_arguments",
    *WITHOUT_CPP,
    "compiled_code_is_right_or_raises",
]
WITHOUT_DERIVATIVES = [
    "every_mutated_argument_gets_a_new_version",
    "inference_tensors_can_be_mutated",
    "a_fake_is_like_the_kernel",
    "a_python_kernel_serves_the_gpu",
]
# Private names of torch, each with the checks that differ without it, and what they then say.
TORCHS_OWN_ERROR = {"a_gpu_tensor_without_a_kernel_gets_one_sentence": "Could not run 'ruled::"}
DISPENSABLE = {
    "_C._any_requires_grad": {},
    "_C._after_autograd_keyset": {},
    "_C._are_functorch_transforms_active": {},
    "_C._dispatch_has_backend_fallback": TORCHS_OWN_ERROR,
    "_C._dispatch_has_kernel_for_dispatch_key": {},
    "_C._dispatch_kernel_for_dispatch_key_is_fallthrough": {},
    "_C._dynamo": {},
    "_C._enter_dual_level": {},
    "_C._exit_dual_level": {},
    "_C._is_fwd_grad_enabled": {},
    "_guards.CompileContext.try_get": {},
    "autograd.forward_ad._current_level": {},
    "Tensor._base": {},
    "Tensor._version": {"every_mutated_argument_gets_a_new_version": "== [0] + [1] * 9"},
    "_ops.OpOverload._op_dk": TORCHS_OWN_ERROR,
    "_ops.OpOverload._schema": {},
    "library.Library.m": {},
    "DispatchKey.AutogradXLA": {},
    "DispatchKey.AutogradLazy": {},
    "DispatchKey.CompositeExplicitAutogradNonFunctional": TORCHS_OWN_ERROR,
}
# Each with the checks of derivatives that still pass without it.
NEEDED_FOR_DERIVATIVES = {
    "_C._AutoDispatchBelowAutograd": ["a_function_gives_the_gradient"],
    "autograd.function._SingleLevelFunction": ["formulas_are_right"],
    "_functorch.utils.enable_single_level_autograd_function": ["formulas_are_right"],
}


@pytest.fixture(scope="module")
def stable(copy_project):
    project = copy_project("operator_rules")
    project.rebuild(USE_CUDA=0)
    return project


@pytest.fixture(scope="module")
def aten(copy_project):
    project = copy_project("operator_rules")
    project.configure(abi="aten")
    project.rebuild(USE_CUDA=0)
    return project


def failures_of(project, names):
    script, path = project.root / "checks.py", project.root / "src"
    return json.loads(run(project.python, script, *names, PYTHONPATH=path).stdout)


@pytest.fixture(scope="module", params=["stable", pytest.param("aten", marks=pytest.mark.slow)])
def failures(request):
    return failures_of(request.getfixturevalue(request.param), CHECKS)


@pytest.fixture
def installed(stable, own_target, tmp_path):
    root = shutil.copytree(stable.root, tmp_path / "copy", ignore=shutil.ignore_patterns("build"))
    site_packages = next(own_target.parents[1].glob("lib/python*/site-packages"))
    (site_packages / "project.pth").write_text(str(root / "src"))
    return Project(root, own_target)


@pytest.mark.parametrize("name", CHECKS)
def test_in_the_target(failures, name):
    assert failures[name] is None, failures[name]


@pytest.fixture(scope="module")
def failures_without(stable):
    def run_checks(name):
        # Compiling is slow, and matters only to these.
        is_for_compiling = re.search("_guards|_level|_dynamo|_keyset", name)
        checks = [c for c in CHECKS if is_for_compiling or not c.startswith("compiled_")]
        script, path = stable.root / "hiding.py", stable.root / "src"
        found = json.loads(run(stable.python, script, name, *checks, PYTHONPATH=path).stdout)
        return {check: failure for check, failure in found.items() if failure}

    return run_checks


@pytest.mark.slow
@pytest.mark.parametrize("name", DISPENSABLE)
def test_a_torch_that_lacks_a_dispensable_name(failures_without, name):
    failures = failures_without(name)
    expected = DISPENSABLE[name]
    assert failures.keys() == expected.keys(), failures
    assert all(text in failures[check] for check, text in expected.items()), failures


@pytest.mark.slow
@pytest.mark.parametrize("name", NEEDED_FOR_DERIVATIVES)
def test_a_torch_that_lacks_a_name_which_derivatives_need(failures_without, name):
    failures = failures_without(name)
    assert all(f"lacks torch.{name}\n  fix: " in text for text in failures.values()), failures
    assert "formulas_serve_every_transform" in failures
    assert not failures.keys() & {*WITHOUT_DERIVATIVES, *NEEDED_FOR_DERIVATIVES[name]}


def test_each_private_name_is_tested_and_this_torch_has_it(stable):
    source = (runtime.FOLDER / "internals.py").read_text()
    used = {name.rpartition(".")[2] for name in re.findall(r'"((?:\w+\.)*_\w[\w.]*)"', source)}
    tested = {name.rpartition(".")[2] for name in (*DISPENSABLE, *NEEDED_FOR_DERIVATIVES)}
    assert used <= tested
    script = "from ruled import _opforge_internals; print(_opforge_internals.missing)"
    assert stable.evaluate(script).endswith("[]")


def test_python_kernels_work_with_no_library(installed):
    installed.configure(libraries_optional=True)
    installed.configure("libraries", "ruled._C", when="DEBUG")
    installed.rebuild(USE_CUDA=0, CXX="/absent")
    found = failures_of(installed, [*WITHOUT_CPP, "compiled_operators_say_what_they_lack"])
    assert not any(found.values()), found
    rules.check(installed.python, "ruled", context())


def test_load_alone_registers_the_rules(installed):
    installed.write("src/ruled/__init__.py", "from ._opforge import load\nload()\n")
    call = "torch.ops.ruled.unruled(*[torch.ones(1, requires_grad=True)] * 2).backward()"
    assert "has no autograd rule" in installed.evaluate(f"import torch, ruled; {call}", expect=1)


def test_a_gpu_tensor_under_a_cpu_build_gets_the_command_for_a_gpu_build(installed):
    installed.edit(
        "src/ruled/_ops.py", "unruled.default, 'CPU')", "unruled.default, 'CPU', 'CUDA')"
    )
    keys = "torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)"
    call = f"torch.ops.ruled.unruled.default.redispatch({keys}, torch.ones(1), torch.ones(1))"
    *_, sentence, fix = installed.evaluate(f"import torch, ruled; {call}", expect=1).splitlines()
    assert sentence.endswith("got a CUDA tensor, but this build of ruled has no CUDA kernel")
    assert "USE_CUDA=1 opforge rebuild" in fix


def test_the_contract_only_warns_of_a_missing_rule(installed, capsys):
    rules.check(installed.python, "ruled", context())
    warnings = capsys.readouterr().err
    assert "ruled::unruled has no autograd rule" in warnings
    assert warnings.count("has no autograd rule") == 1


def test_the_contract_holds_a_project_to_the_new_keys(installed):
    installed.edit("src/ruled/kernels.py", "def weigh(", "def renamed(")
    declarations = json.loads((installed.root / "src/ruled/_ops.json").read_text())
    _, unruled, by_hand, *others = declarations["operators"]
    (wrapped,) = (item for item in others if item["schema"].startswith("wrapped("))
    unruled["backward"] = wrapped["backward"] = "manual"
    by_hand["exceptions"]["backward"] = "not yet"
    installed.write("src/ruled/_ops.json", json.dumps(declarations))
    with pytest.raises(BuildError) as caught:
        rules.check(installed.python, "ruled", context())
    assert [text.partition("\n")[0] for text in caught.value.details] == [
        "ruled::unruled has 'backward: manual', but no autograd kernel is registered",
        "ruled::by_hand has an autograd rule, so its exception is out of date",
        "the Python kernel ruled.kernels:weigh does not exist",
    ]
