"""Tells the programs whose inputs can be known, which are the usual questions, from all others."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from itertools import dropwhile

from opforge.cxx import includes
from opforge.cxx.command import Command
from opforge.inputs import state

OwnVariables = Mapping[str, str]
"""Those that one call sets. An empty one is unset."""

SHOW_COMMANDS = ("/bin/sh", "-c", r""""$@" /dev/null 2>&1 | grep -E '^( |#\$ [^= ]* )' """, "sh")
"""Before a compiler's dry run: it shows what a wrapper adds, whatever that reads to decide."""

_ABOUT_ITSELF = re.compile(
    r"-V|--?(version|help)|-dump(\w*version|machine)|--?print-[\w-]+(=.*)?|--?list-gpu-\w+"
)
_ABOUT_THE_MACHINE = re.compile(
    r"uname|nproc|lscpu|lsb_release|getconf|nvidia-smi|hipconfig|rocminfo"
    r"|(amdgpu|offload)-arch|rocm_agent_enumerator"
)
_GIT = r"git( -[cC] \S+| --(git-dir|work-tree)[= ]\S+| --[\w-]+)*"
_QUICK_TO_ASK_AGAIN = re.compile(
    r"(which|pkg-?conf(ig)?) .*|ldconfig -p|grep .* /proc/cpuinfo"
    rf"|{_GIT} "
    r"((rev-parse|rev-list|describe|log|show|status|diff(-index)?|ls-files|ls-tree|archive)( .*)?"
    r"|(branch|tag)( --[\w=-]+( HEAD)?| -l)*|(symbolic-ref|config)( --[\w-]+| -q)* [^-\s]\S*)"
)
_FETCHES_SUBMODULES = re.compile(r"git submodule (update|init|sync)\b.*")
_READS_ATTRIBUTES = re.compile(rf"{_GIT} check-attr .*")
_CHANGE_THE_ANSWER = re.compile(r"PATH|HOME|PKG_CONFIG\w*|GIT_(DIR|WORK_TREE|INDEX_FILE)")
_ENV = "/usr/bin/env"
_FILTERS = ("grep", "cut", "head", "tail", "tr", "sed", "awk")
_SYSTEM_HEADERS = ("/usr/include", "/usr/local/include")
_SILENCER = re.compile(r" *[12&]?> *(&[12]|/dev/null)")


def own_variables(given: Mapping[str, str], usual: Mapping[str, str]) -> dict[str, str]:
    """Where a call's variables differ from the usual ones in a way that matters to a question."""
    names = filter(_CHANGE_THE_ANSWER.fullmatch, {*given, *usual})
    return {name: given.get(name, "") for name in names if given.get(name) != usual.get(name)}


def is_question(command: Sequence[str], folder: str) -> bool:
    return inputs_of(command, folder, os.environ, {}) is not None


def inputs_of(
    command: Sequence[str], folder: str, environ: Mapping[str, str], own: OwnVariables
) -> list[tuple[str, str]] | None:
    """The kinds and subjects of what decides a command's result; None if that cannot be known."""
    if tuple(command[:4]) == SHOW_COMMANDS:
        return _asked_again(command, folder, own)
    if os.path.basename(command[0]) in ("sh", "bash") and list(command[1:2]) == ["-c"]:
        return _of_pipeline(command[2], folder, environ, own)
    if command[0] == _ENV:  # as when a record is checked
        rest = [*dropwhile(re.compile(r"-u\w+$|\w+=").match, command[1:])]
        is_quick = rest and _QUICK_TO_ASK_AGAIN.fullmatch(_as_text(rest))
        return _asked_again(command, folder, own) if is_quick else None
    name, path = os.path.basename(command[0]), {**environ, **own}.get("PATH") or os.defpath
    text = _as_text(command)
    if _FETCHES_SUBMODULES.fullmatch(text):  # the commit says what it fetches
        return _asked_again([command[0], "rev-parse", "HEAD"], folder, own)
    if _READS_ATTRIBUTES.fullmatch(text):  # its paths may come through a pipe
        git = command[: command.index("check-attr")]
        return _asked_again([*git, "grep", "--untracked", "", ":/*.gitattributes"], folder, own)
    if _QUICK_TO_ASK_AGAIN.fullmatch(text):
        return _asked_again(command, folder, own)
    program = os.path.join(folder, command[0]) if "/" in command[0] else name
    found = shutil.which(program, path=path)
    places = [program] if "/" in program else [f"{entry}/{name}" for entry in path.split(":")]
    of_program = [(state.VARIABLE, "PATH"), *((state.STAMP, place) for place in places)]
    if found and found.startswith(f"{folder}/") and not _is_in_an_environment(found):
        return None  # a script of the project
    is_version = list(command[1:]) == ["-v"] and Command(command).names_a_compiler
    is_version |= text == "cmake -E capabilities"
    is_about_itself = command[1:] and all(map(_ABOUT_ITSELF.fullmatch, command[1:]))
    if is_version or is_about_itself or name in ("echo", "true"):
        return of_program
    if _ABOUT_THE_MACHINE.fullmatch(name):
        return [*of_program, (state.CONTENT, state.BOOT_ID)]
    searched = _searched_by_trial(Command(command), folder)
    return None if searched is None else [*of_program, *((state.STAMP, f) for f in searched)]


def _as_text(command: Sequence[str]) -> str:
    return " ".join([os.path.basename(command[0]), *(w.replace(" ", "_") for w in command[1:])])


def _asked_again(command: Sequence[str], folder: str, own: OwnVariables) -> list[tuple[str, str]]:
    unset = [f"-u{name}" for name in sorted(own) if not own[name]]
    changes = [*unset, *(f"{name}={own[name]}" for name in sorted(own) if own[name])]
    prefix = [_ENV, *changes] if own else []
    return [(state.OUTPUT, state.output_of(folder, [*prefix, *command]))]


def _is_in_an_environment(program: str) -> bool:
    top = os.path.dirname(os.path.dirname(program))
    marks = (f"{top}/{name}" for name in ("pyvenv.cfg", "conda-meta"))
    return "-packages/" in program or any(map(os.path.exists, marks))


def _of_pipeline(
    text: str, folder: str, environ: Mapping[str, str], own: OwnVariables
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
        elif (inputs := inputs_of(words, folder, environ, own)) is not None:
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
    return [*paths[len(command.inputs) :], *_SYSTEM_HEADERS, "/etc/ld.so.cache"]


def inputs_of_failure(command: Command, folder: str, root: str) -> list[tuple[str, str]] | None:
    """A failed compile lists nothing, so they are known only if it includes none of `root`."""
    source = os.path.join(folder, command.source)
    named = command.values("-I", "-isystem", "-iquote")
    searched = [*(os.path.join(folder, path) for path in named), *_SYSTEM_HEADERS]
    included = includes.included_by(includes.read(source))
    places = [os.path.normpath(p) for item in included for p in item.candidates(source, searched)]
    is_own = any(path.startswith(f"{root}/") and os.path.exists(path) for path in places)
    if is_own or not command.source or command.has("-include"):
        return None
    outside = [path for path in searched if not f"{path}/".startswith(f"{root}/")]
    program = shutil.which(command.program[-1]) or command.program[-1]
    stamps = [(state.STAMP, path) for path in (*outside, *places, program)]
    return [(state.CONTENT, source), *stamps]
