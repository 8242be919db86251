"""An environment of another platform's own Python and torch, which an emulator runs."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from opforge.base import files, process
from opforge.base.context import Context, Environ
from opforge.base.errors import ConfigError
from opforge.toolchain import downloads, platforms, uv
from opforge.toolchain.environments import path_file
from opforge.toolchain.platforms.interface import Platform


def require_emulator(platform: Platform, environ: Environ) -> None:
    if not platform.can_be_emulated_on(platforms.host()):
        raise ConfigError(
            f"{platform.emulator} cannot run a wheel for {platform.name} on this processor",
            fix=f"test it on a Linux machine with {platform.machine}",
        )
    if not process.which(platform.emulator, environ):
        raise ConfigError(
            f"a wheel for {platform.name} runs here only under {platform.emulator}, "
            "which is not on PATH",
            fix=f"install it (on Debian: apt install {platform.emulator_package})",
        )


class EmulatedEnvironment:
    """It is made in `folder`, and sees a Python and a torch that lie in the user's cache."""

    def __init__(
        self, folder: Path, platform: Platform, version: str, torch: str, context: Context
    ) -> None:
        """`version` is Python's, and `torch` is a requirement."""
        require_emulator(platform, context.environ)
        self._platform, self._version, self._environ = platform, version, context.environ
        prefix = downloads.python(platform, version, context)
        layout = platform.python_layout(version)
        self.folder = folder
        self.python = folder / layout.environment_interpreter
        self.site_packages = folder / layout.site_packages
        self.shared = downloads.folder(
            f"torch-for-python-{version}-{platform.name}",
            torch,
            lambda shared: self._install(shared, ["numpy", torch]),  # torch warns without numpy
            context,
        )
        (found,) = self.shared.glob("torch-*.dist-info")
        self.torch_version = found.stem.partition("-")[2]
        emulation = platform.emulation(prefix)
        self.emulator = emulation.command
        self.variables = process.for_other_python(context.environ, **emulation.variables)
        # What `python -m venv` would write, which takes long under an emulator.
        interpreter, spelled = prefix / layout.interpreter, platform.emulated_path
        files.write_if_changed(folder / "pyvenv.cfg", f"home = {spelled(interpreter.parent)}\n")
        files.write_if_changed(self.site_packages / "torch.pth", path_file([spelled(self.shared)]))
        self.python.parent.mkdir(exist_ok=True)
        shutil.copy(interpreter, self.python)
        for file in emulation.beside_python:
            shutil.copy(file, self.python.parent)

    def install(self, arguments: Sequence[str]) -> None:
        self._install(self.site_packages, arguments)

    def _install(self, destination: Path, arguments: Sequence[str]) -> None:
        """Installs with uv, which unlike pip evaluates markers as the other platform would."""
        uv.run(
            *("pip", "install", "--python", sys.executable, "--target", destination),
            *(f"--python-version={self._version}", f"--python-platform={self._platform.uv_name}"),
            *("--only-binary=:all:", *arguments),
            environ=self._environ,
            failure=f"cannot install {arguments[-1]} for Python {self._version} "
            f"on {self._platform.name}",
            fix="check the network, and that it and its requirements have wheels for that platform",
        )
