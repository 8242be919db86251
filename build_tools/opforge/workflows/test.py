"""`opforge test`: rebuilds, then runs the C++ tests, the operator contract and the Python tests."""

import os
import time
from pathlib import Path

from opforge.base import files, process
from opforge.base.context import Context
from opforge.base.errors import BuildError, ConfigError
from opforge.compile import programs
from opforge.package import editable
from opforge.plan.model import BuildPlan
from opforge.project.globs import matching
from opforge.toolchain.compiler import address_sanitizer_variables
from opforge.toolchain.environments import VirtualEnvironment
from opforge.verify.contract import rules, snapshot
from opforge.workflows.building import BuildRequest
from opforge.workflows.rebuild import rebuild


def run_tests(
    request: BuildRequest,
    pytest_arguments: list[str],
    extra_requirements: list[str],
    context: Context,
) -> None:
    """With arguments for pytest, only pytest runs."""
    plan = rebuild(request, context)
    started, project, log = time.monotonic(), plan.project, context.log
    has_ctest = plan.builds_tests and bool(plan.tests or project.settings.cmake)
    patterns = {"tests": "tests/**/*.py", "test": "test/**/*test*.py"}
    folder = next((name for name, its in patterns.items() if matching(project.root, its)), None)
    has_pytest = bool(pytest_arguments or folder)
    if not (has_ctest or has_pytest or project.settings.ops):
        raise ConfigError(
            f"{project.name} has no tests to run",
            fix="add tests/test_NAME.py, or a C++ program under [tool.opforge.tests]",
        )
    if has_ctest and not pytest_arguments:
        ctest = programs.find("ctest", context.environ)
        command = [ctest, "--output-on-failure", f"-j{plan.jobs.value}"]
        _run_suite("C++ tests", command, plan.build_dir, context)
    python = _test_environment(plan, extra_requirements, context).python
    if plan.flags["USE_ASAN"].on:
        cxx, machine = plan.toolchain.cxx, plan.target.platform.machine
        context = context.with_variables(address_sanitizer_variables(cxx, machine, context.environ))
    if project.settings.ops and not pytest_arguments:
        with log.step("Operator contract"):
            snapshot.check(project.root / project.settings.ops, log)
            rules.check(python, project.package, context)
    if has_pytest:
        _run_pytest(python, project.root, folder or "tests", pytest_arguments, context)
    log.done("Tests passed", started)


def _run_pytest(
    python: Path, root: Path, folder: str, arguments: list[str], context: Context
) -> None:
    names_a_path = any(os.path.exists(root / word.partition("::")[0]) for word in arguments)
    command = [str(python), "-m", "pytest", *([] if names_a_path else [folder]), *arguments]
    _run_suite("Python tests", command, root, context)


def _test_environment(
    plan: BuildPlan, extra_requirements: list[str], context: Context
) -> VirtualEnvironment:
    """The target, with `test-requires` and the source tree added on top."""
    project, target = plan.project, plan.target
    key = files.fingerprint(target.python, target.torch)
    environment = VirtualEnvironment(project.build_root / f"tests-{key[:10]}")
    environment.create_over(target, context.environ, first=editable.import_folders(project))
    environment.install([*project.settings.test_requires, *extra_requirements], context)
    return environment


def _run_suite(title: str, command: process.Command, cwd: Path, context: Context) -> None:
    with context.log.step(title):
        if process.stream(command, cwd=cwd, env=process.for_other_python(context.environ)) != 0:
            raise BuildError(f"the {title} failed")
