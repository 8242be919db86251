"""Runs a setup.py, and answers with what it built and what it looked at.

Its one argument is a JSON file with the request. With "describes", setuptools stops once it has
worked out the commands of the extensions, and nothing is compiled. That leaves a tree half built,
so it is only for a copy. With "metadata", it writes a .dist-info folder and builds nothing.
"""

from __future__ import annotations

import importlib
import json
import os
import shutil
import sys
from itertools import takewhile
from typing import Any

from opforge.inputs import script
from opforge.inputs.watcher import Watcher
from opforge.setup_py.driver import guards, pretence
from opforge.setup_py.driver.clean_slate import CleanSlate
from opforge.setup_py.driver.interception import Described, Interception, wrap


class Driver:
    def __init__(self, request: dict[str, Any]) -> None:
        self.request, self.watcher = request, Watcher()
        lists = ("extensions", "packages", "requirements", "stopped")
        self.answer: dict[str, Any] = {name: [] for name in lists}
        self.interception = Interception(request, self.watcher, self.answer)
        self._build_lib = ""

    def run(self) -> None:
        self._follow_setuptools()
        self.interception.install()
        self.interception.skips_programs &= not self.request.get("runs_tools_first")
        if self.request["describes"]:
            guards.confine_programs(self.request["writable"])
            guards.WriteGuard(self.request["scratch"], self.answer["stopped"]).install()
        else:
            CleanSlate(self.request, self.watcher, self.answer).install()
        if "gpu" in self.request:
            pretence.pretend_on_import(self.request["gpu"])
        command = self.request["command"]
        # Many a setup.py looks for this word to tell whether it is to build anything.
        arguments = ["setup.py", *["build_ext"] * (command == "editable_wheel"), command]
        arguments += ["--dist-dir", self.request["out"], *self.request["words"]]
        try:
            script.run(arguments, self.watcher, self.request["report"], self.answer)
        finally:
            self.answer["has_skipped"] = self.interception.has_skipped

    def _follow_setuptools(self) -> None:
        setuptools: Any = importlib.import_module("setuptools")
        build = importlib.import_module("distutils.command.build").build
        run_commands, finalize_build = setuptools.Distribution.run_commands, build.finalize_options

        def run_and_note(distribution: Any) -> None:
            try:
                if self.request["describes"]:
                    self.interception.skips_programs = True
                    self._describe(distribution)
                elif "metadata" in self.request:
                    self._write_metadata(distribution)
                elif "editable_wheel" not in distribution.commands:
                    run_commands(distribution)
                else:
                    _build_in_place(distribution, run_commands)
                    with self.watcher.paused():
                        self._keep_what_was_left(distribution)
            finally:
                with self.watcher.paused():
                    self._note(distribution)
            if self.request["describes"] or "metadata" in self.request:
                sys.exit()  # the lines after setup() would expect a finished build

        def finalize_in_usual_folders(command: Any) -> None:
            """An editable build takes new temporary ones, which would change every command."""
            if is_editable := str(command.build_temp).endswith(".build-temp"):
                command.build_temp = command.build_lib = command.build_platlib = None
                # The usual build/lib is where many a CMake project keeps its libraries.
                command.build_purelib = os.path.join(self.request["out"], "lib")
            finalize_build(command)
            if is_editable:
                self._build_lib = os.path.abspath(command.build_lib)
                for package in command.distribution.packages or ():
                    os.makedirs(os.path.join(self._build_lib, *package.split(".")), exist_ok=True)

        def note_requirements(distribution: Any, requirements: Any) -> list[Any]:
            """setuptools would install `setup_requires` into the project."""
            lines = requirements.splitlines() if isinstance(requirements, str) else requirements
            texts = (str(line).strip() for line in lines)
            self.answer["requirements"] += [text for text in texts if text and text[0] != "#"]
            if not set(self.answer["requirements"]) <= set(self.request["requirements"]):
                sys.exit("it needs more requirements")
            return []

        # Older releases of setuptools took sources by absolute paths, and many projects rely on it.
        vars(importlib.import_module("setuptools.command.build_py"))["assert_relative"] = os.fspath
        build.finalize_options = finalize_in_usual_folders
        setuptools.Distribution.fetch_build_eggs = note_requirements
        setuptools.Distribution.run_commands = run_and_note

    def _keep_what_was_left(self, distribution: Any) -> None:
        """A command may write a module only where wheels are staged. It belongs in place too."""
        build_py = distribution.get_command_obj("build_py")
        for folder, _, names in os.walk(self._build_lib):
            parts = folder[len(self._build_lib) + 1 :].split("/")
            package = [*takewhile(str.isidentifier, parts)]
            top = build_py.get_package_dir(".".join(package)) or "."
            place = os.path.relpath(os.path.join(top, *parts[len(package) :]))
            for name in names if "__pycache__" not in folder and place[:2] != ".." else ():
                kept = os.path.join(self.request["out"], "left", place, name)
                os.makedirs(os.path.dirname(kept), exist_ok=True)
                shutil.copy(os.path.join(folder, name), kept)

    def _write_metadata(self, distribution: Any) -> None:
        """It also describes the extensions, if that takes no code of the project."""
        command = distribution.get_command_obj("dist_info")
        option = "output_dir" if hasattr(command, "output_dir") else "egg_base"
        setattr(command, option, self.request["metadata"])
        distribution.run_command("dist_info")
        calls, is_complete = self.interception.foresee(lambda: self._describe(distribution))
        self.interception.calls += calls
        self.answer["is_described"] = is_complete

    def _describe(self, distribution: Any) -> None:
        """A bdist_wheel of the project's own may download a wheel, so it does not run."""
        if any(extension.sources for extension in distribution.ext_modules or ()):
            self._build(distribution.run_command, "build_ext")

    def _build(self, function: Any, argument: object) -> None:
        """Runs a part of the build until its extensions are described."""
        try:
            function(argument)
        except Described:
            pass
        except (Exception, SystemExit):
            if not self.interception.has_skipped:  # otherwise it misses what was not built
                raise

    def _note(self, distribution: Any) -> None:
        answer, interception = self.answer, self.interception
        # The answer is written to disk, and a variable may be a secret.
        answer["calls"] = [{**call, "environ": {}} for call in interception.calls]
        answer["archives"], answer["jobs"] = interception.archives, os.environ.get("MAX_JOBS", "")
        answer["name"], answer["version"] = distribution.get_name(), distribution.get_version()
        answer["dependencies"] = [*map(str, distribution.install_requires or ())]
        if distribution.ext_modules:
            builder = distribution.get_command_obj("build_ext")
            builder.ensure_finalized()
            builder.inplace = True
            answer["extensions"] += [
                {
                    "name": (name := builder.get_ext_fullname(extension.name)),
                    "file": builder.get_ext_filename(name),
                    "in_place": os.path.abspath(builder.get_ext_fullpath(extension.name)),
                    "sources": [*map(os.path.abspath, extension.sources)],
                }
                for extension in distribution.ext_modules
            ]
            searched = [
                f for item in (*distribution.ext_modules, builder) for f in item.include_dirs
            ]
            answer["include_dirs"] = [
                os.path.abspath(folder)
                for folder in searched
                if isinstance(folder, (str, os.PathLike))
            ]
        folder_of = distribution.get_command_obj("build_py")
        folder_of.package_dir = distribution.package_dir or {}
        for top in dict.fromkeys(name.partition(".")[0] for name in distribution.packages or ()):
            answer["packages"].append([top, os.path.abspath(folder_of.get_package_dir(top))])
        for name in distribution.py_modules or ():
            path = os.path.join(folder_of.get_package_dir(""), f"{name}.py")
            answer["packages"].append([f"{name}.py", os.path.abspath(path)])


def _build_in_place(distribution: Any, run_commands: Any) -> None:
    """As `pip install -e` does, but it hides no failure, and runs the project's own `develop`."""

    def run_build_py(editable_wheel: Any, name: str) -> None:
        command = distribution.get_command_obj(name)
        try:
            editable_wheel.run_command(name)
        except FileNotFoundError as problem:
            staged = os.path.abspath(command.build_lib)
            if not os.path.abspath(str(problem.filename)).startswith(f"{staged}/"):
                raise
            command.editable_mode = False  # it works on the copies that a wheel would get
            editable_wheel.run_command(name)

    def run_editable_wheel(*_: object) -> None:
        distribution.run_command("editable_wheel")

    usual = importlib.import_module("setuptools.command.editable_wheel").editable_wheel
    usual._safely_run = run_build_py
    distribution.commands.remove("build_ext")  # it was only there for setup.py to see
    is_usual = distribution.get_command_class("editable_wheel") is usual
    if is_usual and "develop" in distribution.cmdclass:
        develop = importlib.import_module("setuptools.command.develop").develop
        wrap(develop, "run", run_editable_wheel)
        distribution.commands.insert(0, "develop")
    try:
        run_commands(distribution)
    except Exception as problem:
        vars(problem).pop("__notes__", None)  # setuptools' tips would hide the cause
        raise


def main(arguments: list[str]) -> None:
    with open(arguments[0], "rb") as file:
        request = json.load(file)
    Driver(request).run()
