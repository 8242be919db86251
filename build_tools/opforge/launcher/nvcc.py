"""The options that make nvcc's output small, reproducible, and reusable for more architectures."""

import re
from collections.abc import Callable
from pathlib import Path

from opforge.base.context import Environ
from opforge.cxx.command import ARCHITECTURE_OPTIONS, DEPFILE_OPTIONS, Command, words_of
from opforge.launcher.settings import COMPILER_VARIABLES
from opforge.launcher.spelling import SAFE_FOR_NVCC

_KEEPS_TEMPORARY_FILES = re.compile(r"(?<!\S)--?(objdir-as-tempdir|objtemp|keep|save-temps)(?!\S)")
_CHOOSES_COMPRESSION = re.compile("compress-mode|no-compress|compress=false")
_PLAIN_NAMESPACES = (
    *("-DTHRUST_DISABLE_ABI_NAMESPACE", "-DTHRUST_IGNORE_ABI_NAMESPACE_ERROR"),
    *("-DCUB_DISABLE_NAMESPACE_MAGIC", "-DCUB_IGNORE_NAMESPACE_MAGIC_ERROR"),
)
_HEADER_OF_ALGORITHMS = "cub/util_device.cuh"
# `seq` is an empty constant, which comes with any of Thrust's headers.
_THRUST_OR_CUB_SYMBOL = re.compile(rb"(6thrust|3cub)(?!6system6detail10sequential3seqE)\d")


def default_options(
    command: Command, folder: str, environ: Environ, cuda_release: int, seed: str = ""
) -> list[str]:
    """Those about which the command has not decided. Each source needs a `seed` of its own."""
    if not command.is_nvcc:
        return []
    variables = (environ.get(name, "") for name in COMPILER_VARIABLES)
    given, options = " ".join([*words_of(command.expanded(folder)), *variables]), []
    # Otherwise the object names a temporary file, with a process id in it.
    if SAFE_FOR_NVCC.fullmatch(command.output) and not _KEEPS_TEMPORARY_FILES.search(given):
        options.append("--objdir-as-tempdir")
    # Code from any CUDA 12 runs on the drivers before 550, which cannot read this mode.
    if cuda_release >= 13 and not _CHOOSES_COMPRESSION.search(given):
        options.append("--compress-mode=size")
    # In a file that has only templates, nvcc puts the time and a process id into names.
    if cuda_release >= 13 and seed and "frandom-seed" not in given:
        options.append(f"--frandom-seed=seed{seed}")
    return options


def compile_for_reuse(
    words: list[str],
    execute: Callable[[list[str]], tuple[int, str]],
    preprocess: Callable[[list[str]], tuple[int, str]],
) -> tuple[int, str]:
    """Keeps the list of architectures out of the preprocessed code, which sccache hashes.

    ATen includes Thrust and CUB, which put that list into a namespace so that their code for
    different lists is never mixed. An object with none of their code needs no such namespace.
    """
    command = Command(words)
    # It would embed its device code's symbols, where they cannot be checked.
    if command.has("-dc", "-rdc", "-dlto", "--dlink-time-opt"):
        return execute(words)
    bare = command.without("-c", "-o", *DEPFILE_OPTIONS, *ARCHITECTURE_OPTIONS)
    if _HEADER_OF_ALGORITHMS not in preprocess([*bare, "-E"])[1]:
        status, messages = execute([*words, *_PLAIN_NAMESPACES])
        if not status and not _THRUST_OR_CUB_SYMBOL.search(Path(command.output).read_bytes()):
            return status, messages
    return execute(words)
