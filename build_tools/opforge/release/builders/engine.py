"""The container engine: podman or docker."""

import os
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

from opforge.base import files, process
from opforge.base.errors import BuildError, ConfigError
from opforge.release import cache

NAMES = ("podman", "docker")

# Inside another sandbox, crun and podman's default limits often fail where these work.
_CAUTIOUS_PODMAN = """\
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
"""


@dataclass(frozen=True)
class Engine:
    name: str
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def environment(self) -> dict[str, str]:
        return process.foreign_environment(**self.variables)

    def has(self, image: str) -> bool:
        return process.attempt([self.name, "image", "inspect", image]).returncode == 0

    def load(self, filesystem: Path, image: str, path: str) -> None:
        process.capture(
            [self.name, "import", "--change", f"ENV PATH={path}", filesystem, image],
            failure=f"{self.name} could not import the builder image",
        )

    def remove_containers(self, label: str) -> None:
        listing = [self.name, "ps", "--all", "--quiet", f"--filter=label={label}"]
        if found := process.attempt(listing, env=self.environment).stdout.split():
            process.attempt([self.name, "rm", "--force", *found], env=self.environment)

    def able_to_run(self, image: str) -> "Engine":
        """This engine, with settings under which `image` starts."""
        command = [self.name, "run", "--rm", "--network=none", image, "true"]
        first = process.attempt(command, env=self.environment)
        if first.returncode == 0:
            return self
        if self.name == "podman" and "CONTAINERS_CONF" not in os.environ:
            settings = cache.root() / "containers.conf"
            files.write_if_changed(settings, _CAUTIOUS_PODMAN)
            cautious = replace(self, variables={"CONTAINERS_CONF": str(settings)})
            if process.attempt(command, env=cautious.environment).returncode == 0:
                return cautious
        raise BuildError(
            f"{self.name} cannot start a container",
            first.stderr.strip(),
            fix="install runc, or pass --builder host to build without a container",
        )


def find(wanted: str | None) -> Engine:
    verdicts = []
    for name in [wanted] if wanted else NAMES:
        if not shutil.which(name):
            verdicts.append(f"{name}: not on PATH")
            continue
        result = process.attempt([name, "info"])  # a client without its daemon is no engine
        if result.returncode == 0:
            return Engine(name)
        complaint = result.stderr.strip().partition("\n")[0]
        verdicts.append(f"{name}: {complaint}")
    raise ConfigError(
        "no working container engine was found",
        *verdicts,
        "a host build needs none; its wheels are tagged with the glibc that they really need",
        fix="install podman or docker, or pass --builder host",
    )
