"""What a release installs in the user's cache: Pythons, environments, toolkits and ccache."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from opforge.base.context import Context
from opforge.release import cache
from opforge.release.variants import ToolkitChoice
from opforge.toolchain import downloads, platforms, uv
from opforge.toolchain.environments import VirtualEnvironment


@contextmanager
def python_with(
    arguments: Sequence[str | Path], version: str, name: str, recipe: object, context: Context
) -> Iterator[Path]:
    """Yields the Python of an environment in which `uv pip install` has had these arguments."""

    def make(folder: Path) -> None:
        environment = VirtualEnvironment(folder)
        environment.create(_base_python(version, context), context.environ)
        uv.run(
            *("pip", "install", "--python", environment.python, *arguments),
            environ=cache.download_variables(context),
            failure=f"cannot install the packages of {name}",
            fix="check the network and the free space on disk",
        )

    with cache.evictable_folder(name, recipe, make, context) as folder:
        yield VirtualEnvironment(folder).python


def from_conda(name: str, packages: Sequence[str], context: Context) -> Path:
    """A folder in which these packages of conda-forge are installed."""

    def make(prefix: Path) -> None:
        downloads.install_from_conda(name, prefix, packages, context.environ)

    return cache.folder(name, (tuple(packages), platforms.host().machine), make, context)


def toolkit(choice: ToolkitChoice, context: Context) -> Path:
    packages = [*choice.accelerator.conda_packages(choice.version), *choice.extra_packages]
    return from_conda(f"{choice.accelerator.name}-{choice.version}", packages, context)


def _base_python(version: str, context: Context) -> str:
    """An installed Python, else conda-forge's, else one that uv downloads."""
    environ = context.environ
    search = ("python", "find", "--system", "--no-python-downloads", version)
    if installed := uv.attempt(*search, environ=environ):
        return installed
    if downloads.conda_client(environ):
        return str(from_conda(f"python-{version}", [f"python={version}"], context) / "bin/python")
    failure, fix = f"cannot get Python {version}", f"put python{version} or micromamba on PATH"
    uv.run("python", "install", "--no-bin", version, environ=environ, failure=failure, fix=fix)
    return uv.run(*search, environ=environ, failure=failure, fix=fix)
