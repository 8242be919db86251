"""Builds with cibuildwheel, in a container."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

from opforge.base import files, process
from opforge.base.context import Context, Environ
from opforge.base.log import some
from opforge.base.redaction import Redactor
from opforge.package import wheel_writer
from opforge.project.model import Project
from opforge.release import cache, environments
from opforge.release.builders import cibuildwheel, engine, image, wheelhouse
from opforge.release.builders.build_log import run_logged
from opforge.release.builders.engine import Engine
from opforge.release.builders.host import HostBuilder
from opforge.release.jobs import Job
from opforge.toolchain import downloads, platforms

_MOUNTS = "/opt/opforge"
_OF_THIS_MACHINE = re.compile(r"CC|\w*(CXX|_CCBIN)|HOSTNAME|USER|LANG|LC_\w+")
_PATH = re.compile(r"(^|[\s:=,]|-[IL])/(?!/)")


def variables_for_setup_py(project: Project, environ: Environ) -> list[str]:
    """Those that it reads, less secrets and this machine's paths and compilers."""
    read = {name: environ[name] for name in project.variables_read if name in environ}
    secrets_in = Redactor(environ).found_in
    return [
        name
        for name, value in read.items()
        if not (_OF_THIS_MACHINE.fullmatch(name) or _PATH.search(value) or secrets_in(value))
    ]


@dataclass
class ContainerBuilder:
    project: Project
    settings: dict[str, Any]
    """cibuildwheel's."""
    engine_name: str | None
    local_pythons: list[str]
    """What the local image must hold; empty for the image that the settings name."""
    context: Context

    @property
    def description(self) -> str:
        where = image.name(self.local_pythons) if self.local_pythons else "the manylinux image"
        return f"cibuildwheel {metadata.version('cibuildwheel')} in {where}"

    def recipe(self, job: Job) -> object:
        variables = sorted(self.context.environ.items())
        own = [item for item in variables if item[0].startswith("CIBW_")]
        words = re.findall(r"\w+", str((self.settings, own)))  # `environment-pass` names some
        words += variables_for_setup_py(self.project, self.context.environ)
        return self.description, self.settings, [item for item in variables if item[0] in words]

    @cached_property
    def _engine(self) -> Engine:
        """The engine, found on first use: a run that only publishes finished wheels needs none."""
        return engine.find(self.engine_name, self.context.environ)

    @cached_property
    def _local_image(self) -> str | None:
        if not self.local_pythons:
            return None
        name = image.ensure(self._engine, self.local_pythons, self.context)
        self._engine.require_able_to_run(name)
        return name

    def build(self, job: Job, sdist: Path, config_settings: Mapping[str, str], out: Path) -> None:
        if not job.has_libraries:  # cibuildwheel refuses such a wheel, and it needs no container
            HostBuilder(self.project, self.context).build(job, sdist, config_settings, out)
            return
        self.context.log.field("engine", self._engine.name)
        given = {*self.project.variables_read} & self.context.environ.keys()
        if kept := given - {*variables_for_setup_py(self.project, self.context.environ)}:
            self.context.log.warn(f"setup.py reads {some(sorted(kept))}, which the container lacks")
        with wheelhouse.locked_folder(self.project, job, self.context) as wheels:
            self._run(job, sdist, self._settings_for(job, wheels, config_settings), out)

    def _run(self, job: Job, sdist: Path, settings: str, out: Path) -> None:
        settings_file, environ = out / "cibuildwheel.toml", self.context.environ
        files.write_if_changed(settings_file, settings)
        identifier = cibuildwheel.identifier(job.python, platforms.host())
        command = [*process.python_module("cibuildwheel"), "--config-file", str(settings_file)]
        command += ["--only", identifier, "--output-dir", str(out), str(sdist)]
        variables = process.for_other_python(environ) | wheel_writer.reproducible_time(environ)
        variables["CIBW_CACHE_PATH"] = str(cache.root(self.context) / "cibuildwheel")
        hint = "if the image could not be pulled, pass --builder local to make one here"
        # cibuildwheel leaves its container behind when it is interrupted or killed.
        self._engine.remove_containers(self._label)
        try:
            run_logged(
                command,
                out,
                self.context._replace(environ=variables),
                failure=f"cibuildwheel could not build {job.title}",
                fix=None if job.image or self._local_image else hint,
            )
        finally:
            self._engine.remove_containers(self._label)

    @property
    def _label(self) -> str:
        """Marks this release's containers. Those of one project take turns, so it is unique."""
        return f"opforge.project={files.fingerprint(self.project.root)}"

    def _settings_for(self, job: Job, wheels: Path, config_settings: Mapping[str, str]) -> str:
        engine_name, context = self._engine.name, self.context
        local_image = None if job.image else self._local_image
        mounts = {"wheels": wheels}
        environment: dict[str, str] = {}
        if job.toolkit and job.toolkit.is_fetched:
            accelerator = job.toolkit.accelerator
            mounts[accelerator.name] = environments.toolkit(job.toolkit, context)
            environment |= accelerator.variables_to_choose(f"{_MOUNTS}/{accelerator.name}")
        if job.flags.get("USE_CCACHE") != "0" and downloads.conda_client(context.environ):
            objects = cache.root(context) / "compiler-cache"
            objects.mkdir(exist_ok=True)
            mounts["ccache"] = environments.from_conda("ccache", ["ccache"], context)
            mounts["objects"] = objects
            environment |= {
                "PATH": f"$PATH:{_MOUNTS}/ccache/bin",
                "CCACHE_DIR": f"{_MOUNTS}/objects",
                "CCACHE_UMASK": "000",  # docker writes as root
            }
        arguments = [
            f"--volume={folder}:{_MOUNTS}/{name}:{'rw' if name == 'objects' else 'ro'}"
            for name, folder in mounts.items()
        ]
        stores = context.environ.get("CCACHE_REMOTE_STORAGE", "")
        folders = re.findall(r"\bfile:(?://(?:localhost)?)?(/[^\s|]*)", stores)
        arguments += [f"--volume={folder}:{folder}:rw" for folder in folders]
        is_offline = local_image and not re.search(r"\b(redis|https?)://", stores)
        arguments += [
            "--security-opt=label=disable",  # SELinux would deny the mounts
            "--stop-signal=SIGKILL",  # its shell ignores SIGTERM, and an interrupt should not wait
            f"--label={self._label}",
        ]
        return cibuildwheel.for_job(
            self.settings,
            platform=platforms.host(),
            engine=engine_name,
            create_args=[*arguments, "--network=none"] if is_offline else arguments,
            image=job.image or local_image,
            wheelhouse=f"{_MOUNTS}/wheels",
            environment=environment,
            config_settings=config_settings,
            passed=variables_for_setup_py(self.project, context.environ),
            not_bundled=job.not_bundled,
            newest_gcc=job.toolkit and job.toolkit.accelerator.newest_gcc(job.toolkit.version),
        )
