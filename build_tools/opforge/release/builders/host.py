"""Builds in a virtual environment, with this machine's compiler."""

import sysconfig
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from opforge.base import files, process
from opforge.base.context import Context
from opforge.base.locks import locked
from opforge.inputs.probe_cache import ProbeCache
from opforge.package import wheel_writer
from opforge.project.model import Project
from opforge.release import cache, environments
from opforge.release.builders import cibuildwheel, wheelhouse
from opforge.release.builders.build_log import run_logged
from opforge.release.jobs import Job
from opforge.toolchain import compiler, uv
from opforge.toolchain.survey import build_variables


@dataclass(frozen=True)
class HostBuilder:
    project: Project
    context: Context
    description = "this machine's compiler"

    def recipe(self, job: Job) -> object:
        environ = self.context.environ
        cxx = compiler.find("CXX", environ, ProbeCache())
        read = [environ.get(name) for name in self.project.variables_read]
        return self.description, cxx, build_variables(environ), read

    def build(self, job: Job, sdist: Path, config_settings: Mapping[str, str], out: Path) -> None:
        variables = uv.variables(self.context.environ)
        variables |= wheel_writer.reproducible_time(self.context.environ)
        if job.toolkit and job.toolkit.is_fetched:
            toolkit = environments.toolkit(job.toolkit, self.context)
            variables |= job.toolkit.accelerator.variables_to_choose(str(toolkit))
        with (
            self._python_for(job) as python,
            unpacked(sdist, self.context) as source,
            files.scratch_folder() as scratch,
        ):
            command = [*uv.COMMAND, "build", "--wheel", "--no-build-isolation", "--no-config"]
            command += [f"--config-setting={key}={value}" for key, value in config_settings.items()]
            command += ["--python", str(python), "--out-dir", str(scratch), str(source)]
            context = self.context._replace(environ=variables)
            run_logged(command, out, context, failure=f"the build of {job.title} failed")
            if not job.has_libraries:
                (wheel,) = scratch.glob("*.whl")
                files.copy(wheel, out / wheel.name)
                return
            # With no --plat, auditwheel gives the oldest tag that the binaries earn.
            repair = [*process.python_module("auditwheel"), "repair"]
            repair += cibuildwheel.repair_options(job.not_bundled)
            path = f"{sysconfig.get_path('scripts')}:{variables.get('PATH', '')}"
            process.capture(
                [*repair, "--wheel-dir", out, *scratch.glob("*.whl")],
                failure=f"auditwheel could not repair {job.title}",
                env=variables | {"PATH": path},
            )

    @contextmanager
    def _python_for(self, job: Job) -> Iterator[Path]:
        with wheelhouse.locked_folder(self.project, job, self.context) as wheels:
            arguments = ["--no-deps", *map(str, wheels.glob("*.whl"))]
            with environments.python_with(
                arguments, job.python, "build-environment", wheels, self.context
            ) as python:
                yield python


@contextmanager
def unpacked(sdist: Path, context: Context) -> Iterator[Path]:
    """Unpacks the sdist at a fixed path, which a GPU compiler hashes into names of namespaces."""
    folder = cache.root(context) / "source"
    with locked(folder.with_name(".source.lock"), "another host build", context.log):
        files.remove(folder)
        with tarfile.open(sdist) as tar:
            tar.extraction_filter = lambda member, _: member  # we wrote it a moment ago
            tar.extractall(folder)
        try:
            yield next(folder.iterdir())
        finally:
            files.remove(folder)
