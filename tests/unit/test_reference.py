"""Holds the reference pages to the code."""

import argparse
import dataclasses
import re

import pytest

from harness import REPOSITORY
from opforge.cli.parser import make_parser
from opforge.project import settings
from opforge.toolchain.accelerators import built_in_flags

DOCS = REPOSITORY / "docs"


def documented(page, heading):
    """The names in the first column of the table below a heading."""
    section = (DOCS / page).read_text().partition(f"# {heading}\n")[2].partition("\n## ")[0]
    cells = re.findall(r"(?m)^\| (`.*?) \|", section)
    return {name for cell in cells for name in re.findall(r"`([^`]+)`", cell)}


def keys(table):
    return {field.name.replace("_", "-") for field in dataclasses.fields(table)}


@pytest.mark.parametrize(
    ("heading", "expected"),
    [
        ("Project keys", keys(settings.Settings)),
        ("Libraries and tests", keys(settings.LibrarySettings) | keys(settings.TestSettings)),
        ("Protos", keys(settings.Protos)),
    ],
)
def test_every_key_is_documented(heading, expected):
    assert documented("reference/configuration.md", heading) == expected


def test_every_flag_is_documented():
    built_in = built_in_flags()
    assert documented("reference/flags.md", "Built-in flags") == {
        *built_in.switches,
        *built_in.options,
    }
    assert documented("reference/flags.md", "Your own flags") == keys(settings.Flag)


def test_every_command_and_option_is_documented():
    page = (DOCS / "reference/commands.md").read_text()
    (commands,) = [a for a in make_parser()._actions if isinstance(a, argparse._SubParsersAction)]
    everywhere = "".join(file.read_text() for file in DOCS.rglob("*.md"))
    for name, parser in commands.choices.items():
        assert f"`opforge {name}" in page
        for option in {text for action in parser._actions for text in action.option_strings}:
            assert option in ("-h", "--help") or option in everywhere, f"{name} {option}"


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
