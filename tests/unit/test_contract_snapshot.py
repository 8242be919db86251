from datetime import date

import pytest

from harness import context
from opforge.base.errors import BuildError, ConfigError
from opforge.codegen.operators.schema import parse
from opforge.verify.contract import snapshot

OLD = "f(Tensor x, int n=1, *, bool flag=False) -> Tensor"
RENAMED = OLD.replace("Tensor x", "Tensor y")
ALLOWED = "allowed-breaks: [{operator: f, until: 2030-06-01, reason: not released yet}]\n"


def declare(path, *schemas, extra="", namespace="demo"):
    operators = "".join(f"- schema: {s}\n  dispatch: {{composite: f}}\n" for s in schemas)
    path.write_text(f"version: 1\nnamespace: {namespace}\noperators:\n{operators}{extra}")


@pytest.fixture
def ops_yaml(tmp_path):
    path = tmp_path / "ops.yaml"
    declare(path, OLD)
    snapshot.update(path, context().log)
    return path


@pytest.mark.parametrize(
    ("old", "new", "reasons"),
    [
        ("n=1", "n=1, float added=1.0", []),
        ("Tensor x", "Tensor x", []),
        ("*, bool", "bool", []),
        ("*,", "*, int added=0,", []),
        ("-> Tensor", "-> (Tensor named)", []),
        ("Tensor x", "Tensor y", ["'x' was removed or renamed", "'y' was added without a default"]),
        ("int n", "SymInt n", ["'n' changed from int to SymInt"]),
        ("Tensor x", "Tensor(a!) x", ["'x' changed from Tensor to Tensor(a!)"]),
        ("*,", "*, int added,", ["'added' was added without a default"]),
        ("int n", "int added=0, int n", ["'n' moved"]),
        ("int n=1, *", "*, int n=1", ["'n' became keyword-only"]),
        ("n=1", "n=2", ["'n' no longer defaults to 1"]),
        ("n=1", "n", ["'n' no longer defaults to 1"]),
        ("-> Tensor", "-> (Tensor, Tensor)", ["the results changed"]),
    ],
)
def test_which_changes_are_incompatible(old, new, reasons):
    found = snapshot.incompatibilities(parse(OLD), parse(OLD.replace(old, new)))
    assert [reason.removeprefix("the argument ") for reason in found] == reasons


def test_a_compatible_change_passes_with_a_reminder(ops_yaml, capsys):
    declare(ops_yaml, OLD, "g() -> ()")
    snapshot.check(ops_yaml, context().log)
    assert "`opforge snapshot` updates it" in capsys.readouterr().err
    snapshot.update(ops_yaml, context().log)
    snapshot.check(ops_yaml, context().log)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("command", [snapshot.check, snapshot.update])
@pytest.mark.parametrize(
    ("schema", "options", "message"),
    [
        (RENAMED, {}, "f: the argument 'x' was removed or renamed"),
        ("g() -> ()", {}, "f: the operator was removed"),
        (OLD, {"namespace": "other"}, "the namespace changed from demo to other"),
        (RENAMED, {"extra": ALLOWED}, "allowed only until 2030-06-01"),
        (RENAMED, {"extra": ALLOWED.replace("f,", "g,").replace("2030", "2040")}, "renamed"),
    ],
)
def test_an_uncovered_break_fails_and_is_not_recorded(ops_yaml, command, schema, options, message):
    before = snapshot.path_for(ops_yaml).read_bytes()
    declare(ops_yaml, schema, **options)
    with pytest.raises(BuildError, match=message):
        command(ops_yaml, context().log, today=date(2030, 6, 2))
    assert snapshot.path_for(ops_yaml).read_bytes() == before


def test_the_suggested_entry_covers_the_break_until_it_is_recorded(ops_yaml, capsys):
    declare(ops_yaml, RENAMED)
    with pytest.raises(BuildError) as caught:
        snapshot.check(ops_yaml, context().log, today=date(2030, 6, 1))
    entry = "\n".join(line[2:] for line in caught.value.fix.splitlines()[1:])
    declare(ops_yaml, RENAMED, extra=entry)
    snapshot.check(ops_yaml, context().log, today=date(2030, 6, 1))
    snapshot.update(ops_yaml, context().log, today=date(2030, 6, 1))
    assert RENAMED in snapshot.path_for(ops_yaml).read_text()
    capsys.readouterr()
    snapshot.check(ops_yaml, context().log, today=date(2040, 1, 1))
    assert "remove the entry" in capsys.readouterr().err


@pytest.mark.parametrize("command", [snapshot.check, snapshot.update])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<<<<<<< HEAD", "not valid JSON"),
        ("[]", "is damaged"),
        ('{"version": 1, "namespace": "demo", "schemas": ["f("]}', "is damaged"),
        ('{"version": 2}', "upgrade opforge"),
    ],
)
def test_an_unreadable_snapshot_is_not_taken_for_an_empty_one(ops_yaml, command, content, message):
    snapshot.path_for(ops_yaml).write_text(content)
    with pytest.raises(ConfigError, match=message):
        command(ops_yaml, context().log)
    assert snapshot.path_for(ops_yaml).read_text() == content


def test_a_project_without_a_snapshot_is_told_how_to_get_one(tmp_path, capsys):
    declare(tmp_path / "ops.yaml", OLD)
    snapshot.check(tmp_path / "ops.yaml", context().log)
    assert "`opforge snapshot` writes one" in capsys.readouterr().out
