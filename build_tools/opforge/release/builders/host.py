"""Builds in a virtual environment, with this machine's compiler."""

import sys
import sysconfig
import tarfile
import tempfile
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
from opforge.release import cache, conda, pythons
from opforge.release.builders import cibuildwheel, wheelhouse
from opforge.release.builders.build_log import run_logged
from opforge.release.jobs import Job
from opforge.toolchain import compiler, uv
from opforge.toolchain.environments import VirtualEnvironment
from opforge.toolchain.survey import build_variables


@dataclass(frozen=True)
class HostBuilder:
    project: Project
    context: Context

    @property
    def description(self) -> str:
        return "this machine's compiler"

    def recipe(self, job: Job) -> object:
        environ = self.context.environ
        return (
            self.description,
            compiler.find("CXX", environ, ProbeCache()),
            build_variables(environ),
        )

    def build(self, job: Job, sdist: Path, config_settings: Mapping[str, str], out: Path) -> None:
        variables = uv.variables(self.context.environ)
        variables |= wheel_writer.reproducible_time(self.context.environ)
        if job.toolkit and job.toolkit.is_fetched:
            toolkit = conda.toolkit(job.toolkit, self.context)
            variables |= job.toolkit.accelerator.variables_to_choose(str(toolkit))
        with (
            self._python_for(job) as python,
            unpacked(sdist, self.context) as source,
            tempfile.TemporaryDirectory() as scratch,
        ):
            command = [*uv.COMMAND, "build", "--wheel", "--no-build-isolation", "--no-config"]
            command += [f"--config-setting={key}={value}" for key, value in config_settings.items()]
            command += ["--python", str(python), "--out-dir", scratch, str(source)]
            context = self.context._replace(environ=variables)
            run_logged(command, out, context, failure=f"the build of {job.title} failed")
            if not job.has_libraries:
                (wheel,) = Path(scratch).glob("*.whl")
                files.copy(wheel, out / wheel.name)
                return
            # With no --plat, auditwheel gives the oldest tag that the binaries earn.
            repair = [sys.executable, "-P", "-m", "auditwheel", "repair"]
            repair += cibuildwheel.repair_options(job.not_bundled)
            path = f"{sysconfig.get_path('scripts')}:{variables.get('PATH', '')}"
            process.capture(
                [*repair, "--wheel-dir", out, *Path(scratch).glob("*.whl")],
                failure=f"auditwheel could not repair {job.title}",
                env=variables | {"PATH": path},
            )

    @contextmanager
    def _python_for(self, job: Job) -> Iterator[Path]:
        context = self.context

        def make(folder: Path) -> None:
            environment = VirtualEnvironment(folder)
            environment.create(pythons.find(job.python, context), context.environ)
            uv.run(
                *("pip", "install", "--python", environment.python, "--no-deps"),
                *wheels.glob("*.whl"),
                environ=cache.download_variables(context),
                failure="cannot install the build's requirements",
            )

        with (
            wheelhouse.held(self.project, job, context) as wheels,
            cache.with_torch("build-environment", wheels, make, context) as folder,
        ):
            yield VirtualEnvironment(folder).python


@contextmanager
def unpacked(sdist: Path, context: Context) -> Iterator[Path]:
    """Always at one path, which a GPU compiler hashes into the names of anonymous namespaces."""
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
