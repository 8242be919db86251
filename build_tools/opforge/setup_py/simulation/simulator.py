"""Runs a setup.py in one world after another, on a copy that each run finds unchanged."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from opforge.base import files, process
from opforge.base.context import Context
from opforge.base.errors import BuildError, ConfigError
from opforge.base.versions import release_of
from opforge.package import submodules
from opforge.setup_py.description import Description
from opforge.setup_py.driver.simulated import TOOLKIT_FILE
from opforge.setup_py.machine import is_cuda_switch
from opforge.setup_py.simulation.project_copy import ProjectCopy, with_each_text
from opforge.setup_py.simulation.setup_run import SetupFailure, SetupRun, made_in, metadata_in
from opforge.setup_py.simulation.world import PRETENDED, USUAL_GPU, World
from opforge.setup_py.tools import SetupTools
from opforge.toolchain.target import Target

Results = dict[World, SetupRun | SetupFailure]

TOOLKIT_AS_SHOWN = "/usr/local/cuda"

_SERVER = "opforge.setup_py.driver.fork_server"
_SHOWN_LINES = 12
_LOOKED_UP = re.compile(r"""(?:\.get\(|getenv\(|\[)["']([A-Z][A-Z0-9_]+)["'](?!\] *=[^=])""")


class Simulator:
    def __init__(
        self, copy: ProjectCopy, target: Target, tools: SetupTools, context: Context, dry_run: bool
    ) -> None:
        self.copy, self.target, self.tools, self.context = copy, target, tools, context
        self.text = (copy.original / "setup.py").read_text(errors="replace")
        self.hidden: set[str] = set()
        """The user's variables that setup.py is not to see."""
        self.noted: defaultdict[str, set[str]] = defaultdict(set)
        """From all runs: the "programs" and "paths" of its own code, and what was "stopped"."""
        self.has_tools = True
        self._scratch, self._switches = copy.tree.parent, set[str]()
        self._work, self._toolkit = self._scratch / "work", self._scratch / "toolkit"
        self._writable = [str(self._scratch), "/dev", *(() if dry_run else copy.writable)]
        self._environ = process.for_other_python(context.environ)
        self._server = ExitStack()
        self._ask: Callable[[str], str] | None = None

    def usual_runs(self) -> Results:
        """Without CUDA, and with it."""
        cpu, cuda = World("cpu"), World("cuda", PRETENDED["cuda"][0], switch="1")
        with_cuda, without = self.run(cuda), self.run(cpu)
        if isinstance(without, SetupFailure) and self._switches:  # such as USE_CUDA, on by default
            cpu = cpu._replace(switch="0")
            without = self.run(cpu)
        return {cpu: without, cuda: with_cuda}

    def require_success(self, results: Results) -> None:
        root, fetches = self.copy.original, re.compile(r"\bsubmodule\b.* (update|init)\b")
        would_fetch = any(map(fetches.search, self.noted["programs"])) and (root / ".git").exists()
        if would_fetch and (missing := ", ".join(submodules.listed_and_empty(root))):
            raise ConfigError(
                f"setup.py fetches git submodules, and these are not there yet: {missing}",
                fix="run `git submodule update --init --recursive` first",
            )
        failures = [result for result in results.values() if isinstance(result, SetupFailure)]
        if len(failures) == len(results):
            raise BuildError(
                f"{root / 'setup.py'} fails, with CUDA and without",
                *failures[-1].output,
                fix="list what it imports in build-system.requires, or set the variables it needs",
            )

    def run(self, world: World) -> SetupRun | SetupFailure:
        """It gets the tools and switches that it turns out to need, and runs again."""
        answer, output = self._run_driver(world)
        variables = {*answer.get("variables", ())}
        if "*" in variables:  # no lookup in a copy of the environment shows, so try the likely ones
            variables -= {"*", *answer["environ"]}
            variables |= {*_LOOKED_UP.findall(self.text)}
        new_switches = {*filter(is_cuda_switch, variables)} - self._switches
        self._switches |= new_switches
        variables -= self._switches
        for kind in ("programs", "paths", "stopped"):
            self.noted[kind] |= {*map(self._with_project_paths, answer.get(kind, ()))}
        result: SetupRun | SetupFailure
        if answer.get("is_done"):
            result = self._read(answer, variables)
        else:
            self.copy.restore()
            own = next((i for i, line in enumerate(output) if '/setup.py", line' in line), 0)
            shown = output[own:][-_SHOWN_LINES:] or ["setup.py ended without calling setup()"]
            result = SetupFailure(shown, variables)
        if self.tools.learn(answer.get("requirements", []), output):
            self.install_tools()
        elif not (new_switches and world.switch):
            return result
        return self.run(world)

    def install_tools(self) -> None:
        self.close()  # it has imported the setuptools of before
        try:
            plain = process.for_other_python(self.context.environ)
            self._environ = self.tools.added_to(plain, self.context)
        except BuildError as problem:  # setup.py may well run without
            self.context.log.warn(problem.message)
            self.has_tools = False

    def close(self) -> None:
        self._server.close()
        self._ask = None

    def _run_driver(self, world: World) -> tuple[dict[str, Any], list[str]]:
        """Returns its answer, and what it printed."""
        python, temporary = self.target.python.executable, self._scratch / "temporary"
        report, output = temporary / "report.json", temporary / "output.txt"
        for folder in (self._work, temporary):
            files.remove(folder)
            folder.mkdir()
        environ = {name: value for name, value in self._environ.items() if name not in self.hidden}
        environ = world.set_up(self._toolkit, python, environ) | {"TMPDIR": str(temporary)}
        environ |= dict.fromkeys(self._switches if world.switch else (), world.switch)
        gpu = {
            "capability": release_of(world.gpu or USUAL_GPU),
            "home": self._toolkit,
            "is_amd": world.kind == "rocm",
            "version": world.version,
        }
        request = {
            "command": "bdist_wheel",
            "describes": True,
            "environ": environ,
            "is_another_computer": world.is_another_computer,
            "out": self._work / "dist",
            "output": output,
            "pretended_gpu": None if world.kind == "cpu" else gpu,
            "report": report,
            "requirements": self.tools.asked_for,
            "scratch": self._scratch,
            "toolkit": self._toolkit,
            "torch_label": world.torch_label,
            "words": [],
            "work": self._work,
            "writable": self._writable,
        }
        if self._ask is None:
            command, unbuffered = process.tool_module(_SERVER, python), {"PYTHONUNBUFFERED": "1"}
            talk = process.conversation(command, cwd=self.copy.folder, env=environ | unbuffered)
            self._ask = self._server.enter_context(talk)
        self._ask(json.dumps(request, default=str))
        answer = json.loads(report.read_bytes()) | {"environ": environ} if report.exists() else {}
        printed = self._with_project_paths(output.read_text(errors="replace"))
        return answer, printed.strip().splitlines()

    def _read(self, answer: dict[str, Any], variables: set[str]) -> SetupRun:
        """It also restores the copy."""
        metadata, build_lib = metadata_in(Path(answer["egg_info"])), answer["build_lib"]
        made = made_in(self._work, build_lib, answer["files"], self.copy.folder)
        shipped = {
            os.path.relpath(path, build_lib): self.copy.without_new_links(source)
            for path, source in answer["files"].items()
        }
        written = {
            name: data.replace(bytes(self.copy.tree), b"")
            for name, data in self.copy.restore().items()
            if data != TOOLKIT_FILE
        }
        keys = ("calls", "extensions", "sources", "notes", "scm_options")
        said = self._with_project_paths({key: answer.get(key) for key in keys})
        names = (extension["name"] for extension in said["extensions"])
        return SetupRun(
            Description.of(said),
            dict(zip(names, said["sources"], strict=True)),
            metadata,
            shipped,
            made,
            written,
            said["notes"],
            answer["usual_options"],
            answer["limited_api"],
            answer["states_version"],
            said["scm_options"],
            variables,
        )

    def _with_project_paths(self, value: Any) -> Any:
        """Text or JSON, with the paths that setup.py would have seen without the copy."""
        return with_each_text(value, self._project_text)

    def _project_text(self, text: str) -> str:
        if str(self._scratch) not in text:
            return text
        text = text.replace(str(self._toolkit), TOOLKIT_AS_SHOWN)
        text = text.replace(str(self._work), f"{self.copy.folder}/build")
        text = re.sub(rf"{re.escape(str(self._scratch))}/temporary/\w+", "TEMPORARY", text)
        return str(self.copy.with_original_paths(text))


@contextmanager
def simulating(
    root: Path, target: Target, declared: list[str], context: Context, *, dry_run: bool = False
) -> Iterator[Simulator]:
    """`declared` is build-system.requires. In a `dry_run`, no program may write outside either."""
    with files.scratch_folder() as folder:
        copy = ProjectCopy(root, folder.resolve() / "tree", context.environ)
        tools = SetupTools(folder.resolve() / "tools", target, declared)
        simulator = Simulator(copy, target, tools, context, dry_run)
        try:
            simulator.install_tools()
            yield simulator
        finally:
            simulator.close()
