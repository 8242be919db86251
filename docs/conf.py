"""Sphinx's settings. `nox -s docs` builds the site from the same pages that GitHub shows."""

import shutil
from pathlib import Path

from sphinx.application import Sphinx

import opforge

project, release = "opforge", opforge.__version__
extensions = ["myst_parser"]
html_theme = "furo"
html_title = f"opforge {release}"
html_show_copyright = html_copy_source = False
myst_heading_anchors = 4
highlight_language = "none"

root_doc = "README"
include_patterns = ["*.md", "docs/**.md", "extension/docs/*.md"]

# A pattern adds the pages that are not named before it.
SIDEBAR = {
    "Start": ["docs/tutorial"],
    "Guides": ["docs/guides/speed-up", "docs/guides/one-wheel", "docs/guides/*"],
    "Reference": ["docs/reference/*"],
    "Explanation": ["docs/explanation/*"],
    "normkernels": ["extension/docs/manual", "extension/docs/*"],
    "Project": ["CHANGELOG", "CONTRIBUTING"],
}


def add_sidebar(app: Sphinx, page: str, source: list[str]) -> None:
    """It is not written in the README, where GitHub would show it as code."""
    for caption, pages in SIDEBAR.items() if page == root_doc else ():
        lines = ["```{toctree}", ":hidden:", ":glob:", f":caption: {caption}", "", *pages, "```"]
        source[0] += "\n" + "\n".join(lines) + "\n"


def add_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copy(Path(app.outdir, "README.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_sidebar)
    app.connect("build-finished", add_index)
