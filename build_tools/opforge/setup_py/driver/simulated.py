"""The driver for a setup.py in a pretended world. It also notes what is to be shipped."""

from __future__ import annotations

import importlib
import os
import re
import shlex
import sys
import sysconfig
import time
from pathlib import Path
from types import FunctionType
from typing import Any

from opforge.cxx.command import Command
from opforge.inputs import state
from opforge.inputs.watcher import is_called_by_project, is_project_code
from opforge.setup_py.driver import pretence
from opforge.setup_py.driver.interception import Interception, Outcome, wrap
from opforge.setup_py.driver.main import Driver

TOOLKIT_FILE = b"This file stands for one of the CUDA toolkit.\n"

_INSTALLS = re.compile(r"\b(pip[\d.]*|conda|mamba)(\s+-\S+)*\s+(un)?install\b.*")
_NOT_IN_COMMANDS = ("CC", "CXX", "CPATH", "LIBRARY_PATH", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS")
_UNSUPPORTED = ("scripts", "data_files", "headers", "libraries", "rust_extensions", "cffi_modules")
_COMMANDS_OF_A_WHEEL = re.compile(r"build.*|bdist_wheel|egg_info|install.*|develop")
# Once installed, the last three join every build.
_BUILD_TOOLS = re.compile(r"(setuptools|distutils|torch|wheel|Cython|setuptools_scm|vcs_\w+)\b")
_ONLY_PASS_A_VARIABLE_ON = re.compile(r"opforge\..*|os|collections\.abc")


class _Programs(Interception):
    """Skips installers too. Before the build it skips nothing else, since sources may be made."""

    has_build_begun = False

    def _stand_in(self, words: list[str], folder: str, environ: Any) -> Outcome | None:
        text = " ".join(words).removeprefix("/bin/sh -c ")
        if installs := _INSTALLS.search(text):
            self._answer["stopped"].append(installs[0])
            return 0, ""
        is_trial_of_the_compiler = Command(words).source and not self._building
        if is_trial_of_the_compiler or is_called_by_project():
            self._answer["programs"].append(text)
        return super()._stand_in(words, folder, environ) if self.has_build_begun else None


class SimulatedDriver(Driver):
    def __init__(self, request: dict[str, Any]) -> None:
        super().__init__(request)
        self.answer.update(variables=[], paths=[], programs=[], notes=[], is_done=False)
        self.interception = self._programs = _Programs(request, self.watcher, self.answer)
        self._given: dict[str, Any] = {}

    def run(self) -> None:
        request = self.request
        pretence.pretend(request["pretended_gpu"])
        _pretend_computer(request["torch_label"], is_another=request["is_another_computer"])
        self.answer["usual_options"] = _usual_options()
        wrap(importlib.import_module("distutils.core"), "setup", self._setup)
        self.watcher.listeners.append(self._on_event)
        super().run()

    def _on_event(self, event: str, subject: Any) -> None:
        toolkit = f"{self.request['toolkit']}/"
        if event == state.VARIABLE and _is_read_by_project():
            self.answer["variables"].append(subject)
        elif event in (state.PRESENCE, state.CONTENT, state.LISTING) and is_called_by_project():
            self.answer["paths"].append(f"{subject}/*" if event == state.LISTING else subject)
        elif event in ("write", "start") and self.answer["is_done"] and is_called_by_project():
            self._stop_after_setup("what setup.py does after its call of setup()")
        elif event == "shutil.copyfile" and str(subject[0]).startswith(toolkit):
            self.answer["paths"].append(str(subject[0]))
            Path(subject[0]).parent.mkdir(parents=True, exist_ok=True)
            Path(subject[0]).write_bytes(TOOLKIT_FILE)

    def _stop_after_setup(self, note: str) -> None:
        self.answer["notes"].append(note)
        sys.exit()

    def _setup(self, original: Any, **given: Any) -> None:
        """It returns, so that whatever follows shows. That is stopped before it has any effect."""
        if self.answer["is_done"]:
            self._stop_after_setup("every call of setup() but the first: move its extensions there")
        options = given.get("use_scm_version")
        self.answer["states_version"] = bool(given.get("version") or options)
        if options:
            self.answer["requirements"].append("setuptools_scm")
            options = options() if callable(options) else options
            options = options if isinstance(options, dict) else {}
            if not any(map(callable, options.values())):  # TOML cannot hold a function
                self.answer["scm_options"] = options
        self._given, self.answer["extensions"] = given, []  # an earlier call may have failed
        try:
            original(**given)
        except SystemExit as ending:  # the driver's own, if it has got that far
            if ending.code or "files" not in self.answer:
                raise
        self.answer["is_done"] = "files" in self.answer

    def _describe(self, distribution: Any) -> None:
        work, own_code = self.request["work"], _own_code(distribution)
        distribution.get_option_dict("build")["build_base"] = ("opforge", work)
        self._programs.has_build_begun = True
        if any(str(p).endswith(".cu") for e in distribution.ext_modules or () for p in e.sources):
            of_torch = importlib.import_module("torch.utils.cpp_extension").BuildExtension
            distribution.cmdclass.setdefault("build_ext", of_torch)  # no other compiles them
        with self.watcher.paused():  # it may go through every file of the project
            distribution.run_command("egg_info")
        wrap(_setuptools_command("build_py"), "copy_file", self._copy_unless_linked)
        try:  # only code of the project can make `build` ship other files than setuptools lists
            self._build(distribution.run_command, "build" if own_code else "build_ext")
        except (Exception, SystemExit) as problem:
            if not own_code or _has_reached_extensions(distribution):
                raise
            self.answer["notes"].append(f"the rest of its build, which stops at {problem!r:.150}")
        if distribution.ext_modules and not _has_reached_extensions(distribution):
            builder = distribution.get_command_obj("build_ext")
            builder.ensure_finalized()
            self._build(_setuptools_command("build_ext").run, builder)
        with self.watcher.paused():
            self._note_losses(distribution, own_code)
            self._note_contents(distribution)

    def _copy_unless_linked(self, original: Any, *arguments: Any, **options: Any) -> Any:
        """A link in the project's copy may stand for a large file."""
        _, source, target, *_ = arguments
        with self.watcher.paused():
            if not os.path.islink(source):
                return original(*arguments, **options)
            Path(target).touch()
        return target, True

    def _note_losses(self, distribution: Any, own_code: list[str]) -> None:
        notes = self.answer["notes"]
        notes += [f"what {name} does, apart from changing commands" for name in own_code]
        for key in _UNSUPPORTED:
            if value := getattr(distribution, key, None) or self._given.get(key):
                notes.append(f"{key}={value!r:.200}")
        for name in _NOT_IN_COMMANDS:
            if (value := os.environ.get(name)) and value != self.request["environ"].get(name):
                notes.append(f"{name}={value!r:.200}, which setup.py sets: set it yourself")
        optional = (item.name for item in distribution.ext_modules or () if item.optional)
        notes += [f"optional=True: a failure to build {name} is now an error" for name in optional]

    def _note_contents(self, distribution: Any) -> None:
        answer, build_py = self.answer, _setuptools_command("build_py")(distribution)
        answer["sources"] = [[*map(str, item.sources)] for item in distribution.ext_modules or ()]
        floor = distribution.get_option_dict("bdist_wheel").get("py_limited_api")
        answer["limited_api"] = floor and floor[1]
        answer["egg_info"] = os.path.abspath(distribution.get_command_obj("egg_info").egg_info)
        build_py.ensure_finalized()
        listed, has_run = build_py.get_output_mapping(), distribution.have_run.get("build_py")
        answer["files"] = {p: s for p, s in listed.items() if not has_run or os.path.exists(p)}
        answer["build_lib"] = build_py.build_lib


def _setuptools_command(name: str) -> Any:
    return getattr(importlib.import_module(f"setuptools.command.{name}"), name)


def _has_reached_extensions(distribution: Any) -> bool:
    return hasattr(distribution.get_command_obj("build_ext").compiler, "compile")


def _is_read_by_project() -> bool:
    """Python's own library reads variables too, as when it looks for a temporary folder."""
    frame: Any = sys._getframe()
    while _ONLY_PASS_A_VARIABLE_ON.fullmatch(frame.f_globals.get("__name__", "")):
        frame = frame.f_back
    return is_project_code(frame.f_code.co_filename)


def _pretend_computer(torch_label: str, *, is_another: bool) -> None:
    """Another one has a later torch, another date, more cores and more GPUs."""
    torch: Any = importlib.import_module("torch")
    major, minor, rest = torch.__version__.partition("+")[0].split(".", 2)
    torch.version.__version__ = f"{major}.{int(minor) + is_another}.{rest}+{torch_label}"
    torch.__version__ = type(torch.__version__)(torch.version.__version__)
    if torch.version.hip:  # its copies would count as files that setup.py writes
        vars(importlib.import_module("torch.utils.hipify.hipify_python"))["hipify"] = lambda **_: {}
    if is_another:
        os.environ["TZ"] = "FAR+23:59" if time.localtime().tm_gmtoff > 0 else "FAR-23:59"
        time.tzset()
        cores = (os.cpu_count() or 1) * 2 + 7
        vars(os).update(cpu_count=lambda: cores, sched_getaffinity=lambda _: set(range(cores)))
        if torch.cuda.device_count():
            torch.cuda.device_count = lambda: 8
            torch.cuda.get_device_properties(0).multi_processor_count += 24


def _usual_options() -> list[str]:
    """Those that Python and the user's choice of compiler give to the commands of any project."""
    texts = sysconfig.get_config_vars("CC", "CXX", "CFLAGS", "CCSHARED", "LDSHARED", "LDCXXSHARED")
    texts += map(os.environ.get, ("CC", "CXX"))
    folders = [f"-I{sys.exec_prefix}/include", f"-L{sysconfig.get_config_var('LIBDIR')}"]
    words = shlex.split(" ".join(filter(None, texts)))
    return [*words, *folders, "-ccbin", os.environ.get("CC", "")]


def _own_code(distribution: Any) -> list[str]:
    """The methods by which the project's own commands take part in building a wheel."""
    found = []
    for name in filter(_COMMANDS_OF_A_WHEEL.fullmatch, list(distribution.cmdclass)):
        command = distribution.cmdclass[name]
        if not isinstance(command, type):  # a function that makes the command
            command = type(command(distribution))
        found += [
            f"{base.__name__}.{method} (cmdclass '{name}')"
            for base in command.__mro__
            if not _BUILD_TOOLS.match(base.__module__)
            for method, value in vars(base).items()
            if isinstance(value, FunctionType) and not method.startswith("_")
        ]
    return found
