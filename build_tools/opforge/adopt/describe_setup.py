"""Runs a setup.py under the target's Python, and records what it would build instead of building.

It runs in a copy of the project. Arguments: the file for the JSON answer; the value of the
variables that ask for CUDA, or nothing to leave them unset; the project's folder.
"""

import ast
import importlib
import json
import os
import re
import runpy
import sys
import sysconfig
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import setuptools
from setuptools.command.build_ext import build_ext

_CUDA_SWITCH = re.compile(
    r"(?!(\w+_)?(NO|NOT|DONT|SKIP|DISABLE)_)(\w+_)?(FORCE|USE|WITH|BUILD|ENABLE)_CUDA(_EXT|_OPS)?"
)
_BUILD_VARIABLES = (
    *("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CPATH", "LIBRARY_PATH"),
    *("NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS"),
)
_METADATA = (
    *("name", "version", "description", "long_description", "long_description_content_type"),
    *("author", "author_email", "maintainer", "maintainer_email", "license", "license_files"),
    *("license_expression", "url", "download_url", "project_urls", "keywords", "classifiers"),
)
_EXTENSION = (
    *("sources", "include_dirs", "define_macros", "undef_macros"),
    *("library_dirs", "libraries", "runtime_library_dirs", "extra_objects", "extra_link_args"),
)
_UNSUPPORTED = ("scripts", "data_files", "headers", "libraries", "rust_extensions", "cffi_modules")
_KNOWN_MODULES = (
    *("setuptools", "distutils", "torch", "wheel"),
    *("Cython", "setuptools_scm", "vcs_versioning"),  # once installed, these join every build
)
_COMMANDS_OF_A_WHEEL = re.compile(r"build.*|bdist_wheel|egg_info|install.*|develop")

answer: dict[str, Any] = {"variables": [], "switches": [], "setup_requires": [], "notes": []}
answer |= {"usual_flags": []}
root = os.getcwd()
original = sys.argv[-1]
at_start = {name: os.environ.get(name) for name in _BUILD_VARIABLES}
architectures_at_start = os.environ.get("TORCH_CUDA_ARCH_LIST")
nvcc_defaults: list[str] = []


def leave_out_torchs_part() -> None:
    """Its flags and checks, that is. What a subclass of its BuildExtension adds stays."""
    extension: Any = importlib.import_module("torch.utils.cpp_extension")
    extension.is_ninja_available = lambda: True
    nvcc_defaults.extend(extension.COMMON_NVCC_FLAGS)
    extension.BuildExtension.build_extensions = lambda command: None


def watch_environment(switch: str) -> None:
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
                answer["switches"].append(name)
                return ({name: switch} if switch else {})[name]
            if name in re.findall(r"\w+", file.read_text(errors="replace")):  # not a mere copy
                answer["variables"].append(name)
        return read(self, name)

    environ.__getitem__ = watched
    # No lookup in a copy can be seen, but the text shows it.
    text = Path(root, "setup.py").read_text(errors="replace")
    if re.search(r"dict\(os\.environ|os\.environ\.(copy|items)\(|\*\*os\.environ", text):
        names = re.findall(r"""(?:\.get\(|\[)["']([A-Z][A-Z0-9_]+)["'](?!\] *=[^=])""", text)
        answer["variables"] += [name for name in names if not _CUDA_SWITCH.fullmatch(name)]


def describe_extensions(distribution: Any) -> list[dict[str, Any]]:
    if not distribution.ext_modules:
        return []
    for extension in distribution.ext_modules:
        translate_cython(extension)
    command = distribution.get_command_obj("build_ext")
    command.ensure_finalized()
    shared, added_flags = run_without_compiling(command)
    kept = importlib.import_module("torch.utils.cpp_extension").COMMON_NVCC_FLAGS
    added_to_nvcc = [f"-U{f[2:]}" for f in nvcc_defaults if f.startswith("-D") and f not in kept]
    added_to_nvcc += [flag for flag in kept if flag not in nvcc_defaults]
    described = []
    for extension in command.extensions:
        item: dict[str, Any] = {
            key: [*(getattr(extension, key) or ()), *shared.get(key, ())] for key in _EXTENSION
        }
        item["name"] = command.get_ext_fullname(extension.name)
        item["file"] = command.get_ext_filename(item["name"])
        if getattr(extension, "optional", False):
            answer["notes"].append(
                f"optional=True: a failure to build {item['name']} is now an error"
            )
        item["uses_ninja"] = getattr(command, "use_ninja", False)
        flags = extension.extra_compile_args or []
        if not isinstance(flags, dict):
            only_kernels = all(str(path).endswith(".cu") for path in extension.sources)
            flags = {"cxx": [] if only_kernels else flags, "nvcc": flags}
        item["cxx"] = [*added_flags, *flags.get("cxx", ())]
        item["nvcc"] = [*added_to_nvcc, *flags.get("nvcc", ())]
        described.append(item)
    return described


def translate_cython(extension: Any) -> None:
    """setuptools leaves this to the build, if setup.py does not call `cythonize` itself."""
    if any(str(path).endswith(".pyx") for path in extension.sources):
        with suppress(ImportError):
            cythonize = importlib.import_module("Cython.Build").cythonize
            extension.sources = cythonize([extension], quiet=True)[0].sources


def run_without_compiling(command: Any) -> tuple[dict[str, list[Any]], list[str]]:
    """What build_ext gives every extension: lists under an extension's keys, and flags.

    A subclass often settles these, and the extensions' own, only when it runs.
    """
    build, usual_flags = command.build_extensions, []

    def build_and_compare() -> None:
        usual_flags.extend(command.compiler.compiler_so + cxx_command())
        if all(extension.sources for extension in command.extensions):  # else it calls CMake
            build()

    def cxx_command() -> list[str]:
        return list(getattr(command.compiler, "compiler_so_cxx", ()))

    command.build_extensions, command.build_extension = build_and_compare, lambda extension: None
    try:
        build_ext.run(command)
    except Exception as problem:
        answer["notes"].append(f"what {type(command).__name__} adds to the flags: {problem!r}")
    if not usual_flags:
        return {"include_dirs": command.distribution.include_dirs or []}, []
    compiler = command.compiler
    answer["usual_flags"] = [*usual_flags, *compiler.linker_so]
    pythons = (os.path.join(sys.exec_prefix, "include"), sysconfig.get_config_var("LIBDIR"))
    shared = {
        "include_dirs": [path for path in compiler.include_dirs if path not in pythons],
        "library_dirs": [path for path in compiler.library_dirs if path not in pythons],
        "define_macros": [macro for macro in compiler.macros if len(macro) == 2],
        "undef_macros": [macro[0] for macro in compiler.macros if len(macro) == 1],
        "libraries": compiler.libraries,
        "runtime_library_dirs": compiler.runtime_library_dirs,
        "extra_objects": compiler.objects,
    }
    now = dict.fromkeys(compiler.compiler_so[1:] + cxx_command()[1:])
    return shared, [flag for flag in now if flag not in usual_flags]


def describe_files(distribution: Any) -> dict[str, str]:
    """Each file of the wheel but the libraries, to its source."""
    distribution.cmdclass = {}
    for extension in distribution.ext_modules or ():  # newer setuptools refuses absolute ones
        extension.sources = [os.path.relpath(path) for path in extension.sources]
    command = distribution.get_command_obj("build_py")
    command.ensure_finalized()
    mapping = command.get_output_mapping()
    return {
        os.path.relpath(path, command.build_lib): past_new_links(s) for path, s in mapping.items()
    }


def past_new_links(path: str) -> str:
    """A link that setup.py makes for the build is not in the project."""
    real = os.path.relpath(os.path.realpath(path))
    is_new = real != os.path.relpath(path) and not os.path.lexists(os.path.join(original, path))
    return real if is_new and not real.startswith("../") else path


def note_own_commands(distribution: Any) -> None:
    for name in filter(_COMMANDS_OF_A_WHEEL.fullmatch, list(distribution.cmdclass)):
        command = distribution.cmdclass[name]
        if not isinstance(command, type):  # a function that makes the command
            command = type(command(distribution))
        own = [
            f"{base.__name__}.{method}"
            for base in command.__mro__
            for method in ("run", "build_extension")
            if method in vars(base) and base.__module__.partition(".")[0] not in _KNOWN_MODULES
        ]
        if own:
            answer["notes"].append(f"the code in {', '.join(own)} (cmdclass '{name}')")


def note_surroundings() -> None:
    for name, before in at_start.items():
        if (value := os.environ.get(name)) and value != before:
            answer["notes"].append(f"{name}={value!r:.200}, which setup.py sets: set it yourself")
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST")
    answer["architectures"] = listed if listed != architectures_at_start else None
    statements = ast.parse(Path(root, "setup.py").read_bytes()).body
    calls = [item.value for item in statements if isinstance(item, ast.Expr)]
    if sum(bool(re.match(r"([\w.]+\.)?setup\(", ast.unparse(call))) for call in calls) > 1:
        answer["notes"].append("every call of setup() but the first: move its extensions there")


def intercept(**attributes: Any) -> None:
    if "files" in answer:  # a bare `except` around setup(), which tries again with less
        raise Intercepted
    required = attributes.pop("setup_requires", None) or []
    lines = map(str.strip, required.splitlines() if isinstance(required, str) else required)
    answer["setup_requires"] = [line for line in lines if line and not line.startswith("#")]
    answer["scm_options"] = None
    answer["states_version"] = bool(attributes.get("version") or attributes.get("use_scm_version"))
    if options := attributes.get("use_scm_version"):
        answer["setup_requires"].append("setuptools_scm")
        options = options() if callable(options) else options
        options = options if isinstance(options, dict) else {}
        if not any(map(callable, options.values())):  # TOML cannot hold a function
            answer["scm_options"] = {k: v for k, v in options.items() if k != "relative_to"}
    answer["installed"] = [item.name for item in distributions()]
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
    answer["own_libraries"] = [name for name, _ in distribution.libraries or ()]
    floor = distribution.get_option_dict("bdist_wheel").get("py_limited_api")
    answer["limited_api"] = floor[1] if floor else None
    answer["metadata"] = metadata
    answer["extensions"] = describe_extensions(distribution)
    answer["files"] = describe_files(distribution)
    note_surroundings()
    raise Intercepted


class Intercepted(BaseException):
    """Ends setup.py, whose later lines would expect a finished build."""


def main(answer_file: str, switch: str) -> None:
    sys.path[:0], sys.argv = [root], ["setup.py", "bdist_wheel"]
    leave_out_torchs_part()
    watch_environment(switch)
    for module in ("setuptools", "distutils.core"):
        vars(importlib.import_module(module))["setup"] = intercept
    try:
        runpy.run_path(os.path.join(root, "setup.py"), run_name="__main__")
    except BaseException:
        if "files" not in answer:
            raise
    finally:
        Path(answer_file).write_text(json.dumps(answer, default=str))
    if "files" not in answer:
        sys.exit("setup.py ended without calling setup()")


if __name__ == "__main__":
    main(*sys.argv[1:3])
