"""Turns CUDA code into HIP code with the hipify of the target's torch, and keeps every line."""

import contextlib
import importlib
import io
import os
import re
import sys
import types
from collections.abc import Iterator, Sequence
from pathlib import Path

from opforge.base.errors import ConfigError
from opforge.base.files import scratch_folder

_PACKAGE = "_opforge_hipify"
# hipify adds lines only above this one.
_START = "// The user's text starts here.\n"
# hipify would turn these calls into HIP's functions, which cut their arguments to int on the host.
_KEPT_CALL, _MARK = re.compile(r"std::(min|max)(?=\()"), "/*opforge keeps this*/"


def files(torch_folder: str) -> list[Path]:
    """The files that decide what `translate` returns."""
    return [*sorted(_folder_in(torch_folder).glob("*.py")), Path(__file__)]


def translate(texts: Sequence[tuple[str, str]], torch_folder: str) -> Iterator[tuple[str, str]]:
    """For each file's name and text, yields the lines to put first, and the translated text."""
    for (name, _), output in zip(texts, _run(texts, torch_folder), strict=True):
        added, _, text = output.replace(_MARK, "").partition(_START)
        # nvcc includes its runtime's header unasked.
        implied = "#include <hip/hip_runtime.h>\n" if name.endswith(".cu") else ""
        yield implied + added, text


def _folder_in(torch_folder: str) -> Path:
    folder = Path(torch_folder, "utils", "hipify")
    if not (folder / "hipify_python.py").is_file():
        raise ConfigError(
            f"the target's torch has no hipify in {folder}", fix="install torch there again"
        )
    return folder


def _run(texts: Sequence[tuple[str, str]], torch_folder: str) -> list[str]:
    """Runs hipify on each text under a made-up name, or it would follow and rename headers."""
    hipify = _load(torch_folder).hipify
    with scratch_folder() as folder:
        paths = [
            f"{folder}/opforge-text-{index}{os.path.splitext(name)[1]}"
            for index, (name, _) in enumerate(texts)
        ]
        for path, (_, text) in zip(paths, texts, strict=True):
            marked = _KEPT_CALL.sub(rf"\g<0>{_MARK}", text)
            Path(path).write_text(f"{_START}{marked}\n", encoding="utf-8")
        with contextlib.redirect_stderr(io.StringIO()):
            results = hipify(
                project_directory=str(folder),
                output_directory=str(folder),
                includes=(),
                extra_files=paths,
                show_progress=False,
                hip_clang_launch=True,  # clang knows <<<>>>, and the rewriting of it joins lines
                is_pytorch_extension=True,
                hipify_extra_files_only=True,
            )
        return [Path(results[path].hipified_path).read_text(encoding="utf-8") for path in paths]


def _load(torch_folder: str) -> types.ModuleType:
    """Imports hipify without torch, which takes seconds, and without writing bytecode there."""
    sys.dont_write_bytecode = True
    package = sys.modules[_PACKAGE] = types.ModuleType(_PACKAGE)
    package.__path__ = [str(_folder_in(torch_folder))]
    return importlib.import_module(f"{_PACKAGE}.hipify_python")
