"""Tells the custom commands whose inputs are known from those that have to run in every build."""

import os
import re
import shlex
from itertools import groupby

from opforge.compile.cmake import lists
from opforge.compile.ninja import manifest
from opforge.compile.steps import Step
from opforge.plan.model import BuildPlan

# These read only what they name. The others of `cmake -E` start a program, or enter folders.
_PLAIN = re.compile(
    r"cd .*|(\S*[/-])?strip .*|(.*/)?cmake -E "
    r"(copy|copy_if_different|cat|echo\w*|touch\w*|create_\w+|make_directory|rename|rm|remove\w*)"
)


def is_plain(command: list[str]) -> bool:
    return bool(_PLAIN.fullmatch(" ".join(command[:3])))


def with_unknown_inputs(plan: BuildPlan, steps: list[Step]) -> list[str]:
    """The main outputs of those in the project's CMake code that a library or a test waits for."""
    folder = plan.build_dir
    roots = [*map(lists.output_of, plan.libraries), *(f"tests/{test.name}" for test in plan.tests)]
    commands = manifest.custom_commands_before(folder, roots)
    return [
        step.main_output
        for step in steps
        if step.main_output in commands and not step.depfile
        if os.path.dirname(step.main_output) != str(folder)  # those are opforge's own
        if not _reads_only(step, commands[step.main_output], f"{folder}/")
    ]


def _reads_only(step: Step, text: str, build_folder: str) -> bool:
    """Whether it reads only the files that it depends on."""
    try:
        words = shlex.split(text)
    except ValueError:
        return False
    parts = [[*part] for is_and, part in groupby(words, "&&".__eq__) if not is_and]
    named = (os.path.join(parts[0][-1], word) for part in parts[1:] for word in part[1:])
    read = {os.path.normpath(path) for path in named if os.path.isfile(path)}
    unnamed = (p for p in read - {*step.inputs, *step.outputs} if not p.startswith(build_folder))
    return all(map(is_plain, parts)) and not any(unnamed)
