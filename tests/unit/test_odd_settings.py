"""Whatever value a key is given, opforge accepts it or names the mistake."""

import copy
import json
import random
import shutil
import tomllib
from contextlib import suppress

import pytest

from harness import PROJECTS, Project, context, opforge
from imagined_machine import plan_for
from opforge.base.errors import ConfigError, OpforgeError, explain
from opforge.codegen import edges
from opforge.codegen.operators import generate, spec
from opforge.plan import report
from opforge.plan.abi import BY_NAME
from opforge.project import metadata
from opforge.release import settings as release_settings
from opforge.verify.contract import snapshot

TRIES = 150
DIGITS = "9" * 5000
ODD_TEXTS = (
    *("", " ", ".", "..", "!", "*", "**", "[", "a\0b", "a\nb", "\N{SUPERSCRIPT TWO}", "loop"),
    *("loop/x", "x" * 300, "x/" * 3000, "a." * 3000 + "a", "*/" * 3000, DIGITS, f"3.{DIGITS}"),
    *(f"torch=={DIGITS}", f">={DIGITS}", "a; " + "(" * 2000 + "os_name == 'a'" + ")" * 2000),
)
# Each is written the same in TOML and YAML, and most in JSON too.
ODD_VALUES = (
    *map(json.dumps, ODD_TEXTS),
    *("0", "-1", "true", "1e999", "nan", DIGITS, "0x" + "f" * 5000, "2027-03-01", "12:00:00"),
    *("[]", "{}", "[[]]", "[{}]", "[1]", "[" * 40 + "]" * 40),
)
ODD_YAML = (
    *("~", "1" + ":1" * 400 + ".5", "!!set {a}", "!!omap [a: b]", "!!binary AA==", "!!int ''"),
    *("!!timestamp a", "!!float [a]", "{[a]: b}", "{1: a}", "{<<: a}", "!!str {=: a}", "&a [*a]"),
)

INPUTS = {"include-dirs": ["csrc"], "defines": ["A"], "cxx-flags": ["-g"], "link-flags": ["-lm"]}
MORE_METADATA = {
    "requires-python": ">=3.11",
    "dependencies": ["numpy"],
    "optional-dependencies": {"more": ["numpy"]},
    "license-files": ["README.md"],
}
MORE_SETTINGS = {
    "common": INPUTS,
    "min-torch": "2.10",
    "build-torch": "torch",
    "test-requires": ["pytest"],
    "flags": {"USE_A": {"default": True, "requires": ["DEBUG"]}, "MAX_JOBS": 2},
    "release": {"python": ["3.12"], "max-size-mb": 1, "variants": {"gpu": {"cuda": "12.8"}}},
}
OPERATORS = {
    "version": 1,
    "namespace": "demo",
    "operators": [
        {
            "schema": "f(Tensor x) -> Tensor",
            "dispatch": {"CPU": "f"},
            "doc": "Text.",
            "exceptions": {"vmap": "why"},
        }
    ],
    "allowed-breaks": [],
}


class Verbatim(str):
    """Text that goes into the file without quotes."""


def written(value, equals):
    if isinstance(value, dict):
        items = (f"{json.dumps(key)}{equals}{written(item, equals)}" for key, item in value.items())
        return f"{{{', '.join(items)}}}"
    if isinstance(value, list):
        return f"[{', '.join(written(item, equals) for item in value)}]"
    return value if isinstance(value, Verbatim) else json.dumps(value)


def places(holder):
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from places(holder[key])


def spoiled_copies(document, values):
    """Each has one odd value or one odd key. They are the same in every run."""
    chance = random.Random(0)
    for _ in range(TRIES):
        spoiled = copy.deepcopy(document)
        holder, key = chance.choice(list(places(spoiled)))
        if isinstance(holder, dict) and chance.random() < 0.2:
            holder[chance.choice(ODD_TEXTS)] = holder.pop(key)
        else:
            holder[key] = Verbatim(chance.choice(values))
        yield spoiled


def test_pyproject(tmp_path):
    project = Project(shutil.copytree(PROJECTS / "full", tmp_path / "full"), None)
    (project.root / "loop").symlink_to("loop")

    def read(document):
        tables = (f"{json.dumps(key)} = {written(item, '=')}" for key, item in document.items())
        project.write("pyproject.toml", "\n".join(tables))
        plan = plan_for(project)
        json.dumps(report.as_json(plan))
        metadata.requirements(plan.project.file, plan.project.document)
        release_settings.read(plan.project)
        edges.of(plan.project)

    document = tomllib.loads((project.root / "pyproject.toml").read_text())
    document["project"] |= MORE_METADATA
    document["tool"]["opforge"] |= MORE_SETTINGS
    read(document)
    for spoiled in spoiled_copies(document, ODD_VALUES):
        with suppress(ConfigError):
            read(spoiled)


def test_ops_yaml(tmp_path):
    def read(document):
        (tmp_path / "ops.yaml").write_text(written(document, ": "))
        generate.render(spec.load(tmp_path / "ops.yaml"), "demo", BY_NAME["stable"])

    allowed = {"operator": "f", "until": Verbatim("2027-03-01"), "reason": "why"}
    document = OPERATORS | {"allowed-breaks": [allowed]}
    read(document)
    for spoiled in spoiled_copies(document, ODD_VALUES + ODD_YAML):
        with suppress(ConfigError):
            read(spoiled)


def test_the_snapshot(tmp_path):
    ops_yaml, stored = tmp_path / "ops.yaml", tmp_path / "ops.snapshot.json"
    ops_yaml.write_text(json.dumps(OPERATORS))
    snapshot.update(ops_yaml, context().log)
    for spoiled in spoiled_copies(json.loads(stored.read_text()), (*ODD_VALUES, "null")):
        stored.write_text(written(spoiled, ": "))
        with suppress(OpforgeError):
            snapshot.check(ops_yaml, context().log)


def test_a_snapshot_that_is_a_link_to_itself_is_not_taken_for_none(tmp_path):
    (tmp_path / "ops.yaml").write_text(json.dumps(OPERATORS))
    (tmp_path / "ops.snapshot.json").symlink_to("ops.snapshot.json")
    with pytest.raises(ConfigError, match="cannot read"):
        snapshot.check(tmp_path / "ops.yaml", context().log)


@pytest.mark.parametrize("command", ["info", "rebuild", "clean", "snapshot", "migrate", "init"])
def test_a_project_that_is_a_link_to_itself(tmp_path, command):
    (tmp_path / "loop").symlink_to("loop")
    assert "loop" in opforge(command, tmp_path / "loop", expect=2).stderr


def test_a_bug_is_not_explained_away():
    with pytest.raises(NotImplementedError):
        explain(NotImplementedError())
