"""Chooses the way in which a project is built. No other workflow asks which it is."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from opforge.base.context import Context
from opforge.compile.shards import Shard
from opforge.plan.model import BuildPlan, Purpose
from opforge.project.loading import load_settings
from opforge.project.model import Project
from opforge.workflows.building import BuildRequest, InPlace

if TYPE_CHECKING:
    from opforge.package.dist_info import Identity


class Route(Protocol):
    """A module with these functions."""

    def plan(self, request: BuildRequest, context: Context) -> BuildPlan:
        """That of a rebuild. Nothing is compiled."""

    def in_place(self, request: BuildRequest, context: Context) -> AbstractContextManager[InPlace]:
        """Builds beside the sources, and holds the project's lock until the block ends."""

    def build_wheel(
        self, request: BuildRequest, out: Path | None, identity: "Identity", context: Context
    ) -> Path:
        """`{variant}` in `out` stands for cpu, cu130 and the like."""

    def compile_shard(self, request: BuildRequest, shard: Shard, context: Context) -> str:
        """Returns a summary of the work."""

    def write_metadata(
        self,
        request: BuildRequest,
        purpose: Purpose,
        identity: "Identity",
        out: Path,
        context: Context,
    ) -> Path:
        """The .dist-info folder of the wheel, or of the editable one. Nothing is compiled."""

    def build_sdist(
        self, request: BuildRequest, out: Path, identity: "Identity", context: Context
    ) -> Path: ...

    def for_release(
        self, project: Project, is_nightly: bool, context: Context
    ) -> tuple[Project, list[str]]:
        """The project with all that plans a release, and the files that its setup.py ships."""

    def last_built(self, project: Project) -> tuple[Project, list[str]]:
        """The project as its last build in place knew it, and what that read."""


def route_of(root: Path) -> Route:
    if load_settings(root).has_own_build:
        from opforge.workflows import setup_py

        return setup_py
    from opforge.workflows import declared

    return declared
