import shutil

import pytest

from harness import PROJECTS, Project


@pytest.fixture
def project(tmp_path):
    """A copy of the demo with no target, for tests that build nothing."""
    return Project(shutil.copytree(PROJECTS / "demo", tmp_path / "demo"), None)
