"""Holds the reference pages to the code."""

import json
import re
import runpy
import tomllib

import pytest
import yaml

from harness import REPOSITORY, run
from opforge import schemas
from opforge.toolchain.accelerators import built_in_flags

DOCS = REPOSITORY / "docs"


def documented(page, heading):
    """The names in the first column of the table below a heading."""
    section = (DOCS / page).read_text().partition(f"# {heading}\n")[2].partition("\n## ")[0]
    cells = re.findall(r"(?m)^\| (`.*?) \|", section)
    return {name for cell in cells for name in re.findall(r"`([^`]+)`", cell)}


def tracked(pattern):
    names = run("git", "ls-files", pattern, cwd=REPOSITORY).stdout.splitlines()
    assert names
    return [REPOSITORY / name for name in names]


@pytest.fixture(scope="module")
def check_settings():
    api = pytest.importorskip("validate_pyproject.api")
    plugin = pytest.importorskip("validate_pyproject.plugins").PluginWrapper(
        "opforge", schemas.for_validate_pyproject
    )
    validator = api.Validator([plugin])
    return lambda table: validator({"tool": {"opforge": table}})


@pytest.fixture(scope="module")
def check_operators():
    schema = json.loads((REPOSITORY / "build_tools/opforge/schemas/ops.schema.json").read_text())
    validate = pytest.importorskip("fastjsonschema").compile(schema)
    return lambda text: validate(json.loads(json.dumps(yaml.safe_load(text), default=str)))


def test_the_generated_files_are_current():
    for path, text in runpy.run_path(REPOSITORY / "ci/reference.py")["generated"]().items():
        assert path.read_text() == text, "run `python ci/reference.py`, or `nox -s docs`"


def test_the_schemas_accept_every_project_here(check_settings, check_operators):
    for file in tracked("*/pyproject.toml"):
        check_settings(tomllib.loads(file.read_text()).get("tool", {}).get("opforge", {}))
    for file in tracked("*/ops.yaml"):
        check_operators(file.read_text())


def test_the_schema_accepts_the_manuals_settings(check_settings):
    text = "".join(page.read_text() for page in DOCS.rglob("*.md"))
    blocks = re.findall(r"(?s)```toml\n(.*?)```", text)
    assert blocks
    for block in blocks:
        check_settings({"packages": []} | tomllib.loads(block).get("tool", {}).get("opforge", {}))


@pytest.mark.parametrize(
    "table",
    [
        {"libraries": {}},
        {"abi": "newest"},
        {"packages": [], "libraries": {"a._C": {"source": []}}},
        {"release": {"variants": {"cu130": {"cuda": 13}}}},
    ],
)
def test_the_schema_refuses_wrong_settings(check_settings, table):
    with pytest.raises(ValueError, match="opforge"):
        check_settings(table)


@pytest.mark.parametrize("rest", ["", "dispatch: {GPU: f}", "dispatch: {CPU: f}, backward: yes"])
def test_the_schema_refuses_a_wrong_operator(check_operators, rest):
    with pytest.raises(ValueError, match="operators"):
        check_operators(f"{{version: 1, namespace: a, operators: [{{schema: f, {rest}}}]}}")


def test_every_flag_is_documented():
    built_in = built_in_flags()
    assert documented("reference/flags.md", "Built-in flags") == {
        *built_in.switches,
        *built_in.options,
    }


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\(docs/([\w/-]+\.md)", (REPOSITORY / "README.md").read_text()))
    assert linked == {str(file.relative_to(DOCS)) for file in DOCS.rglob("*.md")}


def test_links_lead_somewhere():
    for page in (*REPOSITORY.glob("*.md"), *DOCS.rglob("*.md")):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_architecture_page_names_files_that_exist():
    named = re.findall(r"`(\w+/[\w/.]+\.\w+)`", (DOCS / "explanation/architecture.md").read_text())
    roots = (REPOSITORY, REPOSITORY / "build_tools/opforge")
    assert named
    assert [name for name in named if not any((root / name).exists() for root in roots)] == []
