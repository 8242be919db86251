"""`opforge test`: a project's C++ tests, its operator contract, and its Python tests."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opforge.base import files, log, process
from opforge.base.errors import BuildError, ConfigError
from opforge.compile import tools
from opforge.package import editable as link
from opforge.plan.planning import BuildPlan
from opforge.toolchain import environments


def run(plan: BuildPlan, pytest_arguments: list[str], extra_requirements: list[str]) -> None:
    """With arguments for pytest, only pytest runs."""
    started = time.monotonic()
    project = plan.project
    has_ctest = plan.builds_tests and bool(plan.tests or project.settings.cmake)
    has_pytest = bool(pytest_arguments) or any(project.root.glob("tests/**/*.py"))
    if not (has_ctest or has_pytest or project.settings.ops):
        raise ConfigError(
            f"{project.name} has no tests to run",
            fix="add tests/test_NAME.py, or a C++ program under [tool.opforge.tests]",
        )
    if has_ctest and not pytest_arguments:
        command = [tools.program("ctest"), "--output-on-failure", f"-j{plan.jobs.value}"]
        with log.step("C++ tests"):
            _require_success(command, plan.build_dir, "the C++ tests failed")
    python = _test_environment(plan, extra_requirements)
    with _sanitizer_runtime(plan):
        if project.settings.ops and not pytest_arguments:
            from opforge.verify.contract import rules as contract
            from opforge.verify.contract import snapshot as contract_snapshot

            with log.step("Operator contract"):
                contract_snapshot.check(project.root / project.settings.ops)
                contract.check(python, project.package)
        if has_pytest:
            _run_pytest(python, project.root, pytest_arguments)
    log.done("Tests passed", started)


def _run_pytest(python: Path, root: Path, arguments: list[str]) -> None:
    names_a_path = any(os.path.exists(root / word.partition("::")[0]) for word in arguments)
    command = [str(python), "-m", "pytest", *([] if names_a_path else ["tests"]), *arguments]
    with log.step("Python tests"):
        _require_success(command, root, "the Python tests failed")


def _test_environment(plan: BuildPlan, extra_requirements: list[str]) -> Path:
    """The target, with `test-requires` and the source tree added on top."""
    project, target = plan.project, plan.machine.target
    folder = project.build_root / f"tests-{files.fingerprint(target.python, target.torch)[:10]}"
    python = environments.overlay(folder, target, link.folders(project))
    environments.install(folder, [*project.settings.test_requires, *extra_requirements])
    return python


def _require_success(command: process.Command, cwd: Path, failure: str) -> None:
    if process.stream(command, cwd=cwd, env=process.foreign_environment()) != 0:
        raise BuildError(failure)


@contextmanager
def _sanitizer_runtime(plan: BuildPlan) -> Iterator[None]:
    """Python is not built with AddressSanitizer, whose runtime must be loaded first."""
    if not plan.flags["USE_ASAN"].on:
        yield
        return
    cxx = plan.machine.cxx
    asan = f"libclang_rt.asan-{os.uname().machine}.so" if cxx.family == "clang" else "libasan.so"
    preload = [  # the runtime intercepts exceptions only if libstdc++ is there from the start
        process.capture([*cxx.command, f"-print-file-name={name}"], failure=f"no {name}").strip()
        for name in (asan, "libstdc++.so")
    ]
    before = dict(os.environ)
    os.environ["LD_PRELOAD"] = ":".join(preload)
    os.environ.setdefault("ASAN_OPTIONS", "detect_leaks=0")  # Python frees little at exit
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
