"""Published projects, migrated and built untouched."""

import pytest

import real_projects
from harness import PROJECTS, Project, members, opforge, run

pytestmark = pytest.mark.slow

REQUIREMENTS = [
    "torch-spline-conv==1.2.2",
    "torch-scatter==2.1.2",
    "torchsort==0.1.10",
    "chamferdist==1.0.3",
    "torch-discounted-cumsum==1.1.0",
]


def listing(wheel):
    """Less the loader, and the name of the folder of metadata, which setuptools may respell."""
    names = [name for name in members(wheel) if "/_opforge" not in name]
    return sorted(name.split(".dist-info")[-1] for name in names)


@pytest.mark.parametrize("requirement", REQUIREMENTS)
def test_same_files_and_right_results(requirement, tmp_path, own_target):
    project = Project(
        real_projects.unpack(requirement, tmp_path / "project", own_target), own_target
    )
    opforge("migrate", project.root, "--python", own_target)
    check = (own_target, PROJECTS / "real_results.py", requirement.partition("==")[0])

    project.opforge("rebuild")
    run(*check, cwd="/")

    wheel = project.wheel()
    assert listing(wheel) == listing(real_projects.own_wheel(requirement, own_target))
    project.opforge("clean")
    run(*real_projects.pip(own_target), "install", "--no-deps", wheel)
    run(*check, cwd="/")
