"""Runs a setup.py under the target's Python, and records what it would build instead of building.

Arguments: the file for the JSON answer, and `cpu` or `cuda`, the machine to pretend to be.
"""

import importlib
import json
import os
import re
import runpy
import sys
import types
from pathlib import Path
from typing import Any

import setuptools
from setuptools.command.build_ext import build_ext

_CUDA_SWITCH = re.compile(r"(\w+_)?(FORCE|USE|WITH|BUILD|ENABLE)_CUDA(_EXT|_OPS)?")
_METADATA = (
    *("name", "version", "description", "long_description", "long_description_content_type"),
    *("author", "author_email", "maintainer", "maintainer_email", "license", "license_files"),
    *("license_expression", "url", "download_url", "project_urls", "keywords", "classifiers"),
)
_EXTENSION = (
    *("name", "sources", "include_dirs", "define_macros", "undef_macros", "extra_compile_args"),
    *("library_dirs", "libraries", "runtime_library_dirs", "extra_objects", "extra_link_args"),
)
_UNSUPPORTED = ("scripts", "data_files", "headers", "libraries", "rust_extensions", "cffi_modules")
_KNOWN_MODULES = ("setuptools", "distutils", "torch", "wheel")
_COMMANDS_OF_A_WHEEL = re.compile(r"build.*|bdist_wheel|egg_info|install.*|develop")

answer: dict[str, Any] = {"variables": [], "notes": []}
root = os.getcwd()


def pretend(with_cuda: bool) -> None:
    torch: Any = importlib.import_module("torch")
    extension: Any = importlib.import_module("torch.utils.cpp_extension")
    extension.CUDA_HOME = os.environ.get("CUDA_HOME")
    torch.version.cuda = os.environ.get("CUDA_VERSION")
    torch.cuda.is_available = torch.backends.cuda.is_built = lambda: with_cuda
    torch.cuda.device_count = lambda: int(with_cuda)
    if with_cuda:
        gpu = types.SimpleNamespace(name="GPU", major=8, minor=0, total_memory=1 << 34)
        torch.cuda.current_device = lambda: 0
        torch.cuda.get_arch_list = lambda: ["sm_80"]
        torch.cuda.get_device_name = lambda *_: gpu.name
        torch.cuda.get_device_properties = lambda *_: gpu
        torch.cuda.get_device_capability = lambda *_: (gpu.major, gpu.minor)
    # This leaves out torch's own flags and checks, and keeps what a subclass adds.
    extension.BuildExtension.build_extensions = lambda command: None


def watch_environment(with_cuda: bool) -> None:
    """Note the variables that the project's code reads, and answer those that ask for CUDA."""
    environ: Any = type(os.environ)
    read = environ.__getitem__

    def watched(self: object, name: str) -> Any:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
            frame = frame.f_back
        file = Path(frame.f_code.co_filename).absolute()
        if file.is_relative_to(root) and file.is_file() and isinstance(name, str):
            if _CUDA_SWITCH.fullmatch(name):
                return ({name: "1"} if with_cuda else {})[name]
            if name in re.findall(r"\w+", file.read_text(errors="replace")):  # not a mere copy
                answer["variables"].append(name)
        return read(self, name)

    environ.__getitem__ = watched


def describe_extensions(distribution: Any) -> list[dict[str, Any]]:
    if not distribution.ext_modules:
        return []
    command = distribution.get_command_obj("build_ext")
    command.ensure_finalized()
    if all(extension.sources for extension in command.extensions):
        command.build_extension = lambda extension: None
        try:  # a subclass often settles its flags only here
            build_ext.run(command)
        except Exception as problem:
            answer["notes"].append(f"what {type(command).__name__} adds to the flags: {problem!r}")
    described = []
    for extension in command.extensions:
        item = {key: getattr(extension, key) or [] for key in _EXTENSION}
        item["name"] = command.get_ext_fullname(extension.name)
        item["file"] = command.get_ext_filename(item["name"])
        item["include_dirs"] = [*item["include_dirs"], *command.include_dirs]
        described.append(item)
    return described


def describe_files(distribution: Any) -> dict[str, str]:
    """Each file of the wheel but the libraries, to its source."""
    distribution.cmdclass = {}
    for extension in distribution.ext_modules or ():  # newer setuptools refuses absolute ones
        extension.sources = [os.path.relpath(path) for path in extension.sources]
    command = distribution.get_command_obj("build_py")
    command.ensure_finalized()
    mapping = command.get_output_mapping()
    return {os.path.relpath(path, command.build_lib): source for path, source in mapping.items()}


def note_own_commands(distribution: Any) -> None:
    for name, command in distribution.cmdclass.items():
        own = [
            f"{base.__name__}.{method}"
            for base in command.__mro__
            for method in ("run", "build_extension")
            if method in vars(base) and base.__module__.partition(".")[0] not in _KNOWN_MODULES
        ]
        if own and _COMMANDS_OF_A_WHEEL.fullmatch(name):
            answer["notes"].append(f"the code in {', '.join(own)} (cmdclass '{name}')")


def intercept(**attributes: Any) -> None:
    attributes.pop("setup_requires", None)
    kind = attributes.pop("distclass", setuptools.Distribution)
    distribution = kind({"script_name": "setup.py", **attributes})
    distribution.parse_config_files()
    distribution.set_defaults()  # discovers packages, where setup.py names none
    metadata = {key: getattr(distribution.metadata, key, None) for key in _METADATA}
    for key in ("python_requires", "install_requires", "extras_require", "entry_points"):
        metadata[key] = getattr(distribution, key, None)
    for key in _UNSUPPORTED:
        if value := getattr(distribution, key, None) or attributes.get(key):
            answer["notes"].append(f"{key}={value!r:.200}")
    note_own_commands(distribution)
    answer["metadata"] = metadata
    answer["extensions"] = describe_extensions(distribution)
    answer["files"] = describe_files(distribution)
    raise Intercepted


class Intercepted(BaseException):
    """Ends setup.py, whose later lines would expect a finished build."""


def main(answer_file: str, machine: str) -> None:
    sys.path[0], sys.argv = root, ["setup.py", "bdist_wheel"]
    pretend(machine == "cuda")
    watch_environment(machine == "cuda")
    for module in ("setuptools", "distutils.core"):
        vars(importlib.import_module(module))["setup"] = intercept
    try:
        runpy.run_path(os.path.join(root, "setup.py"), run_name="__main__")
    except Intercepted:
        Path(answer_file).write_text(json.dumps(answer, default=str))
    else:
        sys.exit("setup.py ended without calling setup()")


if __name__ == "__main__":
    main(*sys.argv[1:])
