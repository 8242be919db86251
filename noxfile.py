"""The project's sessions. Arguments after `--` go to the opforge command of the same name."""

import hashlib
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import nox

ROOT = Path(__file__).resolve().parent
EXTENSION = str(ROOT / "extension")
WHEELS = ROOT / "wheels"
TOOLS = ROOT / ".nox" / "opforge"
PYTHON = str(TOOLS / "bin" / "python")
ON_ALL_CORES = ("--numprocesses=auto", "--dist=loadfile")  # a file's tests share their builds
FOR_SLOW_KERNEL_TESTS = ("transformers", "timm", "onnxscript")

# One environment serves all sessions, and `install` skips pip when it can: nox's own environments
# would start pip on every run, which takes many times as long as a no-op rebuild.
nox.options.default_venv_backend = "none"
nox.options.sessions = ["rebuild"]


def install(session: nox.Session, *groups: str, extras: str = "proto") -> None:
    """Put opforge and these dependency groups into the sessions' environment."""
    settings = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    receipt = TOOLS / "-".join(("installed", extras, *groups))
    if Path(PYTHON).exists() and receipt.exists() and receipt.read_text() == settings:
        return
    if not (TOOLS / "bin" / "pip").exists() or not Path(PYTHON).exists():
        session.run(sys.executable, "-m", "venv", "--clear", str(TOOLS))
    wanted = nox.project.dependency_groups(nox.project.load_toml("pyproject.toml"), *groups)
    session.run(PYTHON, "-m", "pip", "install", "-e", f".[{extras}]", *wanted, silent=True)
    # pip leaves an editable install without bytecode, and PYTHONDONTWRITEBYTECODE would keep it so.
    session.run(PYTHON, "-m", "compileall", "-q", "build_tools/opforge", silent=True)
    receipt.write_text(settings)


def tool(session: nox.Session, name: str, *arguments: str, **env: str) -> None:
    session.run(str(TOOLS / "bin" / name), *arguments, env=env)


def opforge(session: nox.Session, *arguments: str, **env: str) -> None:
    install(session)
    session.run(PYTHON, "-P", "-m", "opforge", *arguments, env=env, log=False)


def planned(session: nox.Session, key: str, **env: str) -> str:
    command = (PYTHON, "-P", "-m", "opforge", "info", EXTENSION, "--json")
    return str(json.loads(str(session.run(*command, env=env, silent=True, stderr=None)))[key])


def built_target(session: nox.Session) -> str:
    """Rebuild the extension, and return the Python that it was built for."""
    opforge(session, "rebuild", EXTENSION, "-C", "NO_TEST=1")
    return planned(session, "python")


def tool_tests(session: nox.Session, *arguments: str) -> None:
    install(session, "test", extras="proto,release")
    target = built_target(session)
    python = with_lowest_versions(session) if "--lowest" in arguments else PYTHON
    rest = (word for word in arguments if word != "--lowest")
    session.run(python, "-m", "pytest", *rest, env={"OPFORGE_TEST_PYTHON": target})


def with_lowest_versions(session: nox.Session) -> str:
    """Make an environment with the lowest declared version of each of opforge's dependencies."""
    folder = str(ROOT / ".nox" / "lowest")
    tool(session, "uv", "venv", "--quiet", "--clear", f"--python={PYTHON}", folder)
    add = ("uv", "pip", "install", "--quiet", f"--python={folder}")
    tool(session, *add, "--group=test")
    tool(session, *add, "--upgrade", "--resolution=lowest-direct", "-e", ".[proto,release]")
    return f"{folder}/bin/python"


def run_tests(session: nox.Session, words: Sequence[str], packages: Sequence[str] = ()) -> None:
    """Run the extension's tests, the tool's, or both, as the paths among these words say."""
    arguments = [str(ROOT / w) if (ROOT / w.partition("::")[0]).exists() else w for w in words]
    for_extension = any(word.startswith(EXTENSION) for word in arguments)
    for_tool = any(word.startswith(str(ROOT / "tests")) or word == "--lowest" for word in arguments)
    if for_extension or not for_tool:
        added = (f"--with={name}" for name in packages)
        opforge(session, "test", EXTENSION, *added, "--", *arguments)
    if for_tool or not for_extension:
        quick = ("-m", "not slow and not long", *ON_ALL_CORES) if {*words} <= {"--lowest"} else ()
        tool_tests(session, *quick, *arguments)


def adapt_podman(session: nox.Session) -> None:
    """Give podman the settings in ci/, on a machine where it starts no container without them."""
    if settings := str(session.run("sh", "ci/podman_settings.sh", silent=True, log=False)).strip():
        session.env["CONTAINERS_CONF"] = settings


@nox.session
def rebuild(session: nox.Session) -> None:
    """Build what changed in the extension, and make it importable."""
    opforge(session, "rebuild", EXTENSION, *session.posargs)


@nox.session
def wheel(session: nox.Session) -> None:
    """Build a wheel for the current flags, into wheels/<variant>/."""
    opforge(session, "wheel", EXTENSION, "--out", f"{WHEELS}/{{variant}}", *session.posargs)


@nox.session
def smoke(session: nox.Session) -> None:
    """Install the newest wheel, or the one named, away from the sources and run it."""
    named = any(word.endswith(".whl") or any(Path(word).glob("*.whl")) for word in session.posargs)
    default = [] if named else [str(WHEELS)]
    opforge(session, "smoke", *default, "--project", EXTENSION, *session.posargs)


@nox.session
def release(session: nox.Session) -> None:
    """Build, audit and test every variant, and add them to the indexes in wheels/."""
    install(session, extras="proto,release")
    adapt_podman(session)
    tool(session, "opforge", "release", EXTENSION, "--out", str(WHEELS), *session.posargs)


@nox.session
def publish(session: nox.Session) -> None:
    """Put the tagged and nightly releases in wheels/ on GitHub, and their indexes on its Pages."""
    opforge(session, "publish", *session.posargs)


@nox.session
def info(session: nox.Session) -> None:
    """Show the plan, and where each flag's value came from."""
    opforge(session, "info", EXTENSION, *session.posargs)


@nox.session
def clean(session: nox.Session) -> None:
    """Remove what opforge made."""
    opforge(session, "clean", EXTENSION, *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """Test the extension and the tool: `-- [--lowest] [PATH] [PYTEST ARGS]`."""
    run_tests(session, session.posargs)


@nox.session
def long_tests(session: nox.Session) -> None:
    """Run the tool's longer tests, such as migrations, CUDA builds and faults."""
    tool_tests(session, "-m", "long and not slow", *ON_ALL_CORES, *session.posargs)


@nox.session
def slow_tests(session: nox.Session) -> None:
    """Run every test that is marked `slow`, which takes hours, or only `-- PATH [PYTEST ARGS]`."""
    adapt_podman(session)
    run_tests(session, ["-m", "slow", *session.posargs], packages=FOR_SLOW_KERNEL_TESTS)


@nox.session
def stress(session: nox.Session) -> None:
    """Compare rebuilds with clean builds over many random changes: `-- [STEPS [SEED]]`."""
    steps, seed = [*session.posargs, *["500", "1"][len(session.posargs) :]][:2]
    session.env.update(OPFORGE_TEST_STEPS=steps, OPFORGE_TEST_SEED=seed)
    folders = ("tests/integration/rebuilds", "tests/integration/setup_py")
    tool_tests(session, "-m", "", "-k", "equals_a_clean_build or damaged", *folders)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff, clang-format, import-linter and mypy."""
    install(session, "lint", extras="proto,release")
    tool(session, "ruff", "check", ".")
    tool(session, "ruff", "format", "--check", ".")
    patterns = ("*.cpp", "*.h", "*.cu", "*.cuh")
    sources = str(session.run("git", "ls-files", *patterns, silent=True)).splitlines()
    session.run(str(TOOLS / "bin" / "clang-format"), "--dry-run", "--Werror", *sources, log=False)
    tool(session, "lint-imports")
    # mypy needs torch's types, and the stubs that a build generates.
    where = "import importlib.util; print(importlib.util.find_spec('torch').origin)"
    torch = Path(str(session.run(built_target(session), "-c", where, silent=True)).strip())
    tool(session, "mypy", PYTHONPATH=str(torch.parents[1]))


@nox.session
def docs(session: nox.Session) -> None:
    """Write the generated references and schemas, and build the manual into build/site/."""
    install(session, "docs")
    tool(session, "python", "ci/reference.py")
    options = ("--quiet", "--fresh-env", "--fail-on-warning", "--conf-dir=docs")
    tool(session, "sphinx-build", *options, "--doctree-dir=build/doctrees", ".", "build/site")


@nox.session
def bench(session: nox.Session) -> None:
    """Run the benchmarks, or `-- builds|kernels|unchanged|notebooks|large [ARGS]`."""
    chosen, *arguments = session.posargs or ["both"]
    if chosen not in ("both", "builds", "kernels", "unchanged", "notebooks", "large"):
        session.error(f"there is no benchmark '{chosen}'; see `nox --list`")
    target = built_target(session)
    for name, script in (("unchanged", "published.py"), ("notebooks", "notebooks.py")):
        if chosen in ("both", name):
            install(session, "test")
            tool(session, "python", f"tests/benchmarks/{script}", "--python", target, *arguments)
    if chosen == "large":
        install(session, "test")
        tool(session, "python", "tests/benchmarks/large_cuda.py", *arguments)
    if chosen in ("both", "builds"):
        install(session, "bench")
        tool(session, "python", "tests/benchmarks/builds.py", "--python", target, *arguments)
    if chosen in ("both", "kernels"):
        session.run(target, "extension/benchmarks/cpu_kernels.py", *arguments)
