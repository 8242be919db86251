"""What the tool's tests share: a scratch project to edit and build, and checks for programs."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import tomlkit

from opforge.base.context import Context
from opforge.inputs import state
from opforge.inputs.record import Record

REPOSITORY = Path(__file__).resolve().parent.parent
PROJECTS = REPOSITORY / "tests" / "projects"
CMAKE = Path(sys.executable).with_name("cmake")


def need(*programs):
    """Skip without these programs, unless CI says in OPFORGE_REQUIRED_TOOLS that it has them."""
    for program in programs:
        if shutil.which(program) is None:
            if program in os.environ.get("OPFORGE_REQUIRED_TOOLS", "").split():
                pytest.fail(f"CI installed {program}, but it is not on PATH")
            pytest.skip(f"needs {program} on PATH")


def oldest_python():
    """The oldest that opforge builds for."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    return next(pyenv.glob("versions/3.9*/bin/python"), None) or pytest.skip("needs pyenv's 3.9")


def context(**variables):
    """What the command line would hand to a workflow, for tests that call the tool's insides."""
    return Context.of_this_process().with_variables(variables)


def run(*command, expect=0, cwd=None, timeout=900, **env):
    """Run a command and check its exit status. `output` has stdout and stderr together."""
    result = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in env.items()},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    result.output = result.stdout + result.stderr
    assert expect is None or result.returncode == expect, result.output
    return result


def opforge_command(*arguments):
    launcher = f"import sys; sys.path.insert(0, {str(REPOSITORY / 'build_tools')!r}); "
    launcher += "import warnings; warnings.filterwarnings('error', module='opforge'); "
    launcher += "from opforge.cli import main; sys.exit(main())"
    return [sys.executable, "-P", "-c", launcher, *map(str, arguments)]


def opforge(*arguments, expect=0, cwd=None, **env):
    result = run(*opforge_command(*arguments), expect=expect, cwd=cwd, **env)
    assert "Traceback" not in result.output or result.returncode == 1, result.output
    assert "Exception in thread" not in result.stderr, result.output
    assert 'opforge/cli/running.py", line' not in result.output, result.output
    return result


def make_environment(folder, torch_python):
    """A venv that sees the torch of another, and so is made in an instant."""
    run(torch_python, "-m", "venv", "--without-pip", folder)
    script = "import sys; print(*(p for p in sys.path if p.endswith('-packages')), sep='\\n')"
    site_packages = next(folder.glob("lib/python*/site-packages"))
    (site_packages / "shared.pth").write_text(run(torch_python, "-c", script).stdout)
    return folder / "bin" / "python"


def copy_tracked(folder, to):
    """Copies a folder of this repository, without what builds have left in it."""
    for name in run("git", "ls-files", cwd=REPOSITORY / folder).stdout.splitlines():
        (to / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / folder / name, to / name)
    return to


def members(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def compile_notes(project, **env):
    """What the launcher has noted of each object in the build folder, by its source's name."""
    folder, found = Path(project.info(**env)["build_dir"]), {}
    for record in filter(None, map(Record.load, folder.glob("records/*"))):
        output = os.path.basename(state.path_of(record.rows[-1]))
        found[output.removesuffix(".o")] = record.notes
    return found


class Project:
    """A copy of a fixture project. Keyword arguments of the commands are environment variables."""

    def __init__(self, root, python):
        self.root, self.python = Path(root), python

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def configure(self, *table, **values):
        """Set keys in [tool.opforge] or a table below it; `include_dirs` is `include-dirs`."""
        document = tomlkit.parse((self.root / "pyproject.toml").read_text()).unwrap()
        holder = document["tool"]["opforge"]
        for name in table:
            holder = holder.setdefault(name, {})
        for key, value in values.items():
            holder[key if key.isupper() else key.replace("_", "-")] = value
        self.write("pyproject.toml", tomlkit.dumps(document))

    def opforge(self, command, *arguments, expect=0, **env):
        target = (
            ("--python", self.python) if command in ("rebuild", "wheel", "info", "test") else ()
        )
        return opforge(command, self.root, *target, *arguments, expect=expect, **env)

    def rebuild(self, *arguments, expect=0, **env):
        """Without the link into the target; see `opforge("rebuild")`."""
        return self.opforge("rebuild", "--no-link", "--explain", *arguments, expect=expect, **env)

    def wheel(self, *arguments, **env):
        out = self.root.parent / "out"
        shutil.rmtree(out, ignore_errors=True)
        self.opforge("wheel", "--out", out, *arguments, **env)
        (built,) = out.iterdir()
        return built

    def info(self, *arguments, **env):
        return json.loads(self.opforge("info", "--json", *arguments, **env).stdout)

    def evaluate(self, script, expect=0, **env):
        """Run Python code in the target, with the project's packages importable."""
        path = self.root / "src"
        return run(
            self.python, "-c", script, expect=expect, cwd="/", PYTHONPATH=path, **env
        ).output.strip()

    def call(self, function="answer", library="src/demo/_C.so", **env):
        """Call a plain C function of a built library, in a new process without torch."""
        script = "import ctypes, sys; print(getattr(ctypes.CDLL(sys.argv[1]), sys.argv[2])())"
        return int(
            run(sys.executable, "-S", "-c", script, self.root / library, function, **env).stdout
        )
