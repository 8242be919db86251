"""Runs under the target's Python and prints what a build needs to know of it, as JSON."""

import glob
import importlib.util
import json
import os
import platform
import re
import runpy
import site
import sys
import sysconfig


def describe_torch() -> "dict[str, object] | None":
    """Read from torch's files, because importing it takes seconds."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    folder = os.path.dirname(spec.origin)
    facts = runpy.run_path(os.path.join(folder, "version.py"))
    version = str(facts["__version__"])
    cxx11_abi = True
    release = [int(number) for number in version.split(".")[:2]]
    if release < [2, 7]:
        cxx11_abi = importlib.import_module("torch").compiled_with_cxx11_abi()
    prefix = folder
    if not os.path.isdir(os.path.join(folder, "include", "ATen")):
        # conda keeps the headers and libraries in the environment, and links only the libraries.
        library = os.path.realpath(os.path.join(folder, "lib", "libc10.so"))
        prefix = os.path.dirname(os.path.dirname(library))
    standard = None  # the newest releases do not state it
    config = os.path.join(folder, "share", "cmake", "Torch", "TorchConfig.cmake")
    if os.path.exists(config):
        with open(config, encoding="utf-8") as file:
            standard = re.search(r"CXX_STANDARD\s+(\d+)", file.read())
    places = (f"{folder}/lib", f"{folder}.libs")
    bundled = [path for place in places for path in glob.glob(f"{glob.escape(place)}/libgomp*")]
    return {
        "openmp": min(bundled, default=None),
        "version": version,
        "build_versions": {
            name: value
            for name, value in facts.items()
            if name[0] != "_" and isinstance(value, str)
        },
        "folder": folder,
        "prefix": prefix,
        "cxx11_abi": cxx11_abi,
        "cxx_standard": int(standard[1]) if standard else 17 if release < [2, 13] else 20,
    }


def main() -> None:
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]  # this script's folder
    in_conda = os.path.isdir(os.path.join(sys.prefix, "conda-meta"))
    answer = {
        "executable": sys.executable,
        "version": platform.python_version(),
        "is_environment": sys.prefix != sys.base_prefix or in_conda,
        "include": sysconfig.get_path("include"),
        "site_packages": sysconfig.get_path("platlib"),
        "search_path": [*sys.path, *([site.USER_SITE] if site.ENABLE_USER_SITE else [])],
        "module_suffix": sysconfig.get_config_var("EXT_SUFFIX"),
        "abi_flags": sys.abiflags,
        "platform": sysconfig.get_platform(),
        "machine": platform.machine(),
        "torch": describe_torch(),
    }
    print("\n" + json.dumps(answer))


if __name__ == "__main__":
    main()
