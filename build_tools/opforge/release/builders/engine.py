"""The container engine: podman or docker."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from opforge.base import process
from opforge.base.context import Environ
from opforge.base.errors import BuildError, ConfigError

NAMES = ("podman", "docker")


@dataclass(frozen=True)
class Engine:
    name: str
    environ: Environ

    def has(self, image: str) -> bool:
        return self.attempt("image", "inspect", image).returncode == 0

    def load(self, filesystem: Path, image: str, path: str) -> None:
        process.capture(
            [self.name, "import", "--change", f"ENV PATH={path}", filesystem, image],
            failure=f"{self.name} could not import the builder image",
            env=self.environ,
        )

    def remove_containers(self, label: str) -> None:
        if found := self.attempt(
            "ps", "--all", "--quiet", f"--filter=label={label}"
        ).stdout.split():
            self.attempt("rm", "--force", *found)

    def require_able_to_run(self, image: str) -> None:
        trial = self.attempt("run", "--rm", "--network=none", image, "true")
        if trial.returncode != 0:
            raise BuildError(
                f"{self.name} cannot start a container",
                trial.stderr.strip(),
                "inside another sandbox, podman may need the settings in opforge's "
                "ci/containers.conf: install runc, and set CONTAINERS_CONF to that file",
                fix=f"make `{self.name} run` work, or pass --builder host to build without it",
            )

    def attempt(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return process.attempt([self.name, *arguments], env=self.environ)


def find(wanted: str | None, environ: Environ) -> Engine:
    verdicts = []
    for name in [wanted] if wanted else NAMES:
        if not process.which(name, environ):
            verdicts.append(f"{name}: not on PATH")
            continue
        engine = Engine(name, environ)
        result = engine.attempt("info")  # a client without its daemon is no engine
        if result.returncode == 0:
            return engine
        complaint = result.stderr.strip().partition("\n")[0]
        verdicts.append(f"{name}: {complaint}")
    raise ConfigError(
        "no working container engine was found",
        *verdicts,
        "a host build needs none; its wheels are tagged with the glibc that they really need",
        fix="install podman or docker, or pass --builder host",
    )
