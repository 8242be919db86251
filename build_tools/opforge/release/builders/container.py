"""Turns the sdist into one repaired wheel: in a container, or on this machine."""

import os
import re
import sys
import sysconfig
import tarfile
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any, Protocol

from opforge.base import files, log, process
from opforge.base.errors import BuildError
from opforge.base.probe_cache import ProbeCache
from opforge.package import packing
from opforge.project import Project
from opforge.release import cache, conda, uv
from opforge.release.builders import cibuildwheel as cibw
from opforge.release.builders import engine, image, wheelhouse
from opforge.release.settings import Job
from opforge.toolchain import compiler
from opforge.toolchain.survey import BUILD_VARIABLES

_MOUNTS = "/opt/opforge"
_TAIL_LINES = 40
# cibuildwheel's steps, ninja's, and the backend's warnings and closing line.
_PROGRESS = re.compile(r"^\w.*\.\.\.$|^ *\[\d+/\d+\]|warning|^Built ")


class Builder(Protocol):
    @property
    def description(self) -> str: ...

    @property
    def recipe(self) -> object:
        """All that shapes a wheel apart from the sdist and the job."""

    def build(self, job: Job, sdist: Path, config_settings: Mapping[str, str], out: Path) -> None:
        """Leave the wheel in the folder `out`."""


@dataclass
class ContainerBuilder:
    project: Project
    settings: dict[str, Any]
    """cibuildwheel's."""
    engine_name: str | None
    local_pythons: list[str]
    """What the local image must hold; empty for the image that the settings name."""

    @property
    def description(self) -> str:
        where = image.name(self.local_pythons) if self.local_pythons else "the manylinux image"
        return f"cibuildwheel {metadata.version('cibuildwheel')} in {where}"

    @property
    def recipe(self) -> object:
        variables = sorted(item for item in os.environ.items() if item[0].startswith("CIBW_"))
        return self.description, self.settings, variables

    @cached_property
    def _runtime(self) -> tuple[engine.Engine, str | None]:
        """Found on first use: a run that only publishes finished wheels needs no engine."""
        found = engine.find(self.engine_name)
        if not self.local_pythons:
            return found, None
        local = image.ensure(found, self.local_pythons)
        return found.able_to_run(local), local

    def build(self, job: Job, sdist: Path, config_settings: Mapping[str, str], out: Path) -> None:
        runtime, local_image = self._runtime
        settings_file = out / "cibuildwheel.toml"
        files.write_if_changed(settings_file, self._settings_for(job, config_settings))
        command = [sys.executable, "-P", "-m", "cibuildwheel", "--config-file", str(settings_file)]
        command += ["--only", cibw.identifier(job.python), "--output-dir", str(out), str(sdist)]
        variables = {
            "SOURCE_DATE_EPOCH": str(packing.timestamp()),
            "CIBW_CACHE_PATH": str(cache.root() / "cibuildwheel"),
        }
        hint = "if the image could not be pulled, pass --builder local to make one here"
        # cibuildwheel leaves its container behind when it is interrupted or killed.
        runtime.remove_containers(self._label)
        try:
            _run_logged(
                command,
                runtime.environment | variables,
                out,
                failure=f"cibuildwheel could not build {job.title}",
                fix=None if local_image else hint,
            )
        finally:
            runtime.remove_containers(self._label)

    @property
    def _label(self) -> str:
        """Releases of one project take turns, so no other running one has this."""
        return f"opforge.project={files.fingerprint(self.project.root)}"

    def _settings_for(self, job: Job, config_settings: Mapping[str, str]) -> str:
        runtime, local_image = self._runtime
        mounts = {"wheels": (wheelhouse.ensure(self.project, job), "ro")}
        environment = {}
        if job.cuda:
            mounts["cuda"] = (conda.cuda_toolkit(job.cuda, job.cuda_packages), "ro")
            environment["CUDA_HOME"] = f"{_MOUNTS}/cuda"
        if job.flags.get("USE_CCACHE") != "0" and conda.client():
            objects = cache.root() / "compiler-cache"
            objects.mkdir(exist_ok=True)
            mounts["ccache"] = (conda.environment("ccache", "ccache"), "ro")
            mounts["objects"] = (objects, "rw")
            environment |= {
                "PATH": f"$PATH:{_MOUNTS}/ccache/bin",
                "CCACHE_DIR": f"{_MOUNTS}/objects",
                "CCACHE_UMASK": "000",  # docker writes as root
            }
        arguments = [
            f"--volume={at}:{_MOUNTS}/{name}:{mode}" for name, (at, mode) in mounts.items()
        ]
        arguments += [
            "--security-opt=label=disable",  # SELinux would deny the mounts
            "--stop-signal=SIGKILL",  # its shell ignores SIGTERM, and an interrupt should not wait
            f"--label={self._label}",
        ]
        return cibw.for_job(
            self.settings,
            engine=runtime.name,
            create_args=[*arguments, "--network=none"] if local_image else arguments,
            image=local_image,
            wheelhouse=f"{_MOUNTS}/wheels",
            environment=environment,
            config_settings=config_settings,
        )


@dataclass(frozen=True)
class HostBuilder:
    project: Project

    @property
    def description(self) -> str:
        return "this machine's compiler"

    @property
    def recipe(self) -> object:
        cxx = compiler.find("CXX", os.environ, ProbeCache())
        return self.description, cxx, [os.environ.get(name) for name in BUILD_VARIABLES]

    def build(self, job: Job, sdist: Path, config_settings: Mapping[str, str], out: Path) -> None:
        variables = uv.environment() | {"SOURCE_DATE_EPOCH": str(packing.timestamp())}
        if job.cuda:
            nvcc = conda.cuda_toolkit(job.cuda, job.cuda_packages) / "bin" / "nvcc"
            variables["CUDACXX"] = str(nvcc)
        python = self._environment(job) / "bin" / "python"
        with _unpacked(sdist) as source, tempfile.TemporaryDirectory() as scratch:
            command = [*uv.COMMAND, "build", "--wheel", "--no-build-isolation", "--no-config"]
            command += [f"--config-setting={key}={value}" for key, value in config_settings.items()]
            command += ["--python", str(python), "--out-dir", scratch, str(source)]
            _run_logged(command, variables, out, failure=f"the build of {job.title} failed")
            # With no --plat, auditwheel gives the oldest tag that the binaries earn.
            variables["PATH"] = f"{sysconfig.get_path('scripts')}:{variables.get('PATH', '')}"
            repair = [sys.executable, "-P", "-m", "auditwheel", "repair", *cibw.repair_options()]
            process.capture(
                [*repair, "--wheel-dir", out, *Path(scratch).glob("*.whl")],
                failure=f"auditwheel could not repair {job.title}",
                env=variables,
            )

    def _environment(self, job: Job) -> Path:
        wheels = wheelhouse.ensure(self.project, job)

        def make(folder: Path) -> None:
            uv.run(
                *("pip", "install", "--python", uv.create(folder, job.python), "--no-deps"),
                *wheels.glob("*.whl"),
                failure="cannot install the build's requirements",
            )

        return cache.folder("build-environment", wheels, make)


@contextmanager
def _unpacked(sdist: Path) -> Iterator[Path]:
    """Always at the same path, which nvcc hashes into the names of anonymous namespaces."""
    folder = cache.root() / "source"
    with files.locked(cache.root() / ".source.lock", "another host build"):
        files.remove(folder)
        with tarfile.open(sdist) as tar:
            tar.extraction_filter = lambda member, _: member  # we wrote it a moment ago
            tar.extractall(folder)
        try:
            yield next(folder.iterdir())
        finally:
            files.remove(folder)


def _run_logged(
    command: list[str], env: Mapping[str, str], out: Path, *, failure: str, fix: str | None = None
) -> None:
    """Everything goes to the log. The user sees progress, and the last lines if it fails."""
    tail: deque[str] = deque(maxlen=_TAIL_LINES)
    path = out / "build.log"
    with open(path, "w", encoding="utf-8", buffering=1) as file:

        def on_line(line: str) -> None:
            file.write(f"{line}\n")
            tail.append(line)
            if _PROGRESS.search(line):
                log.progress(line.strip())

        status = process.stream(command, on_line, env=env, cwd=out)
    if status != 0:
        raise BuildError(failure, *tail, f"log: {path}", fix=fix)
