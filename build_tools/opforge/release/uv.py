"""Virtual environments for any Python version. uv fills one with torch in seconds, by links."""

import os
import sys
from pathlib import Path

from opforge.base import process
from opforge.release import conda

COMMAND = (sys.executable, "-P", "-m", "uv", "--no-progress")


def environment() -> dict[str, str]:
    """uv ignores pip's variables; one setting should hold for both."""
    variables = process.foreign_environment()
    if links := os.environ.get("PIP_FIND_LINKS"):
        variables.setdefault("UV_FIND_LINKS", ",".join(links.split()))
    for name in ("INDEX_URL", "EXTRA_INDEX_URL"):
        if value := os.environ.get(f"PIP_{name}"):
            variables.setdefault(f"UV_{name}", value)
    return variables


def run(*arguments: str | Path, failure: str, fix: str | None = None) -> str:
    command = [*COMMAND, *arguments]
    return process.capture(command, failure=failure, fix=fix, env=environment(), cwd=Path("/"))


def succeeds(*arguments: str | Path) -> str | None:
    result = process.attempt([*COMMAND, *arguments], env=environment(), cwd=Path("/"))
    return result.stdout.strip() if result.returncode == 0 else None


def create(folder: Path, python: str) -> Path:
    """Returns the new environment's interpreter."""
    run(
        *("venv", "--python", _interpreter(python), folder),
        failure=f"cannot make an environment with Python {python}",
        fix=f"put python{python} or micromamba on PATH",
    )
    return folder / "bin" / "python"


def _interpreter(version: str) -> str:
    """An installed Python, else conda-forge's, else the bare version for uv to download."""
    installed = succeeds("python", "find", "--system", "--no-python-downloads", version)
    if installed or not conda.client():
        return installed or version
    return str(conda.environment(f"python-{version}", f"python={version}") / "bin" / "python")
