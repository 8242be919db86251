"""Builds a release's wheels for other platforms, as `opforge wheel --platform` does."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from opforge.base.context import Context
from opforge.inputs.probe_cache import ProbeCache
from opforge.package.dist_info import Identity
from opforge.release.builders.host import unpacked
from opforge.release.builders.interface import Builder
from opforge.release.jobs import Job
from opforge.toolchain import compiler
from opforge.toolchain.survey import build_variables
from opforge.workflows.building import BuildRequest
from opforge.workflows.wheel import build_wheel


@dataclass(frozen=True)
class CrossBuilder:
    for_host: Builder
    context: Context

    @property
    def description(self) -> str:
        return self.for_host.description

    def recipe(self, job: Job) -> object:
        if job.cross is None:
            return self.for_host.recipe(job)
        if not job.has_libraries:
            return None
        environ = {**self.context.environ, "CXX": job.platform.cross_compiler(self.context)}
        return compiler.find("CXX", environ, ProbeCache())

    def build(self, job: Job, sdist: Path, config_settings: Mapping[str, str], out: Path) -> None:
        if job.cross is None:
            self.for_host.build(job, sdist, config_settings, out)
            return
        # These describe the host's compiler, and a container would not see them either.
        hidden = {"CC", "CXX", *build_variables(self.context.environ)}
        environ = {name: text for name, text in self.context.environ.items() if name not in hidden}
        with unpacked(sdist, self.context) as source:
            request = BuildRequest(source, None, job.flags, "the release")
            request = request._replace(platform=job.cross, python_version=job.python)
            identity = Identity(label=config_settings.get("label"))
            build_wheel(request, out, identity, self.context._replace(environ=environ))
