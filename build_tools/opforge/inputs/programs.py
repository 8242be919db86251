"""Tells the programs whose inputs can be known, which are the usual questions, from all others."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence

from opforge.cxx.command import Command
from opforge.inputs import state

_ABOUT_ITSELF = re.compile(
    r"-[vV]|--?(version|help)|-dump(\w*version|machine)|--?print-[\w-]+(=.*)?|--?list-gpu-\w+"
)
_ABOUT_THE_MACHINE = re.compile(
    r"uname|nproc|lscpu|lsb_release|getconf|echo|true|nvidia-smi|hipconfig|rocminfo"
    r"|(amdgpu|offload)-arch|rocm_agent_enumerator"
)
_QUICK_TO_ASK_AGAIN = re.compile(
    r"(which|pkg-?conf(ig)?) .*|ldconfig -p"
    r"|git( -[cC] \S+| --(git-dir|work-tree)[= ]\S+| --[\w-]+)* "
    r"((rev-parse|rev-list|describe|log|show|status|diff(-index)?|ls-files|ls-tree|archive)( .*)?"
    r"|(branch|tag)( --[\w=-]+( HEAD)?| -l)*|(symbolic-ref|config)( --[\w-]+| -q)* [^-\s]\S*)"
)
_FETCHES_SUBMODULES = re.compile(r"git submodule (update|init|sync)\b.*")
_FILTERS = ("grep", "cut", "head", "tail", "tr", "sed", "awk")
_SILENCER = re.compile(r" *[12&]?> *(&[12]|/dev/null)")


def is_question(command: Sequence[str], folder: str) -> bool:
    return inputs_of(command, folder, os.environ) is not None


def inputs_of(
    command: Sequence[str], folder: str, environ: Mapping[str, str]
) -> list[tuple[str, str]] | None:
    """The kinds and subjects of what decides a command's result; None if that cannot be known."""
    if os.path.basename(command[0]) in ("sh", "bash") and list(command[1:2]) == ["-c"]:
        return _of_pipeline(command[2], folder, environ)
    name, path = os.path.basename(command[0]), environ.get("PATH", os.defpath)
    text = " ".join([name, *(word.replace(" ", "_") for word in command[1:])])
    if _FETCHES_SUBMODULES.fullmatch(text):  # the commit says what it fetches
        return [(state.OUTPUT, state.output_of(folder, [command[0], "rev-parse", "HEAD"]))]
    if _QUICK_TO_ASK_AGAIN.fullmatch(text):
        return [(state.OUTPUT, state.output_of(folder, command))]
    program = os.path.join(folder, command[0]) if "/" in command[0] else name
    found = shutil.which(program, path=path)
    places = [program] if "/" in program else [f"{entry}/{name}" for entry in path.split(":")]
    of_program = [(state.VARIABLE, "PATH"), *((state.STAMP, place) for place in places)]
    if found is None or _ABOUT_THE_MACHINE.fullmatch(name):
        return of_program
    if found.startswith(f"{folder}/") and "/bin/" not in found:  # a script of the project
        return None
    if command[1:] and all(map(_ABOUT_ITSELF.fullmatch, command[1:])):
        return of_program
    searched = _searched_by_trial(Command(command), folder)
    return None if searched is None else [*of_program, *((state.STAMP, f) for f in searched)]


def _of_pipeline(
    text: str, folder: str, environ: Mapping[str, str]
) -> list[tuple[str, str]] | None:
    if re.search(r"[$`;&<>()*?\n]", re.sub("'[^']*'", "", _SILENCER.sub("", text))):
        return None
    try:
        parts = [shlex.split(part) for part in _SILENCER.sub("", text).split("|")]
    except ValueError:
        return None
    found = []
    for place, words in enumerate(parts):
        if not words or "=" in words[0] or words[0] in ("cd", "exec", "eval", "."):
            return None
        if place and words[0] in _FILTERS:
            found += [(state.CONTENT, os.path.join(folder, word)) for word in words[1:]]
        elif (inputs := inputs_of(words, folder, environ)) is not None:
            found += inputs
        else:
            return None
    return found


def _searched_by_trial(command: Command, folder: str) -> list[str] | None:
    """For a compiler that is tried on a temporary file: where new headers and libraries show."""
    named = command.values("-I", "-isystem", "-iquote", "-L", "-include")
    paths = [os.path.normpath(os.path.join(folder, path)) for path in (*command.inputs, *named)]
    is_trial = not any(
        os.path.exists(path) and f"{path}/".startswith(f"{folder}/") for path in paths
    ) and not any(map(os.path.isfile, paths[: len(command.inputs)]))
    if not (command.names_a_compiler and is_trial):
        return None
    return [*paths[len(command.inputs) :], "/usr/include", "/usr/local/include", "/etc/ld.so.cache"]
