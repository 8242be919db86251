"""The virtual environments that the tool owns, all of which are made here; and where uv's is."""

import os
from collections.abc import Iterable
from pathlib import Path

from opforge.base import files, process
from opforge.base.context import Context, Environ
from opforge.base.redaction import without_login
from opforge.toolchain.target import Target


class VirtualEnvironment:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.python = folder / "bin" / "python"
        self._receipt = folder / "opforge-requirements.txt"

    @property
    def site_packages(self) -> Path:
        return next(self.folder.glob("lib/python*/site-packages"))

    def create(self, python: str, environ: Environ) -> None:
        """Make it from this interpreter, empty, unless it exists."""
        if not self.python.exists():
            process.capture(
                [python, "-m", "venv", "--clear", "--without-pip", self.folder],
                failure=f"cannot create a virtual environment in {self.folder}",
                env=environ,
            )

    def create_over(self, target: Target, environ: Environ, first: Iterable[str] = ()) -> None:
        """Make it see the target's packages, so that it takes installs without changing those.

        The folders in `first` come before them.
        """
        packages = [path for path in target.python.search_path if path.endswith("-packages")]
        packages.append(os.path.dirname(target.torch.folder))
        # Their own .pth files lead to the target's editable installs.
        sites = "".join(f"import site; site.addsitedir({path!a})\n" for path in packages)
        self.create(target.python.executable, environ)
        files.write_if_changed(self.site_packages / "opforge-target.pth", path_file(first) + sites)

    def has(self, requirements: list[str]) -> bool:
        """Whether `install` last succeeded with these very requirements."""
        return self._receipt.is_file() and self._receipt.read_text() == _receipt(requirements)

    def install(self, requirements: list[str], context: Context) -> None:
        if requirements and not self.has(requirements):
            pip(
                self.python,
                ["install", "--no-compile", *requirements],
                context,
                failure=f"pip could not install {' '.join(requirements)}",
                fix="check the network and pip's settings, "
                "or name a ready environment with --python",
            )
            files.write_if_changed(self._receipt, _receipt(requirements))


def _receipt(requirements: list[str]) -> str:
    return without_login("\n".join(requirements))


def uv_workspace(root: Path) -> Path:
    """The folder that has the project's uv.lock, or will have."""
    return next((f for f in (root, *root.parents) if os.path.isfile(f / "uv.lock")), root)


def uv_environment(root: Path, environ: Environ) -> Path:
    """Where `uv sync` installs the project."""
    return uv_workspace(root) / (environ.get("UV_PROJECT_ENVIRONMENT") or ".venv")


def path_file(folders: Iterable[str]) -> str:
    """A .pth file. Python reads those in the locale's encoding, so only ASCII is safe."""
    return "".join(
        f"{folder}\n" if folder.isascii() else f"import sys; sys.path.append({folder!a})\n"
        for folder in dict.fromkeys(folders)
    )


def pip_command(python: str | Path) -> list[str]:
    """The tool's own pip, for another interpreter, which may have none."""
    return [
        *process.python_module("pip"),
        "--disable-pip-version-check",
        "--python",
        str(python),
    ]


def pip(
    python: str | Path,
    arguments: list[str],
    context: Context,
    *,
    failure: str,
    fix: str | None = None,
) -> None:
    command = [*pip_command(python), *arguments]
    output: list[str] = []

    def on_line(line: str) -> None:
        output.append(line)
        if line.startswith("Downloading ") or (line.startswith("Installing c") and "," in line):
            context.log.progress(line[:100])

    env = process.for_other_python(context.environ, PIP_DISABLE_PIP_VERSION_CHECK="1")
    status = process.stream(command, on_line, env=env, cwd=Path("/"))
    if status and "pip does not support python" in "".join(output):  # then only its own can
        command = [str(python), "-m", "pip", *arguments]
        status = process.stream(command, on_line, env=env, cwd=Path("/"))
    if status:
        raise process.failed(command, output, failure, fix)
