"""Settings for cibuildwheel: our defaults, the project's own over them, then one job's."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import tomlkit

from opforge.base import defaults as pinned
from opforge.base import documents
from opforge.base.errors import ConfigError
from opforge.base.versions import python_tag
from opforge.project.model import Project
from opforge.release.settings import ReleaseSettings
from opforge.toolchain import accelerators, platforms, provided_libraries
from opforge.toolchain.platforms.linux import Linux

# PyTorch's images put their compiler's folders into the run path, which the audit refuses.
_WITHOUT_TOOLSET_PATHS = {
    "select": "*",
    "environment": {
        "LDFLAGS": "$(sh -c 'printenv LDFLAGS | sed -E s%-Wl,-rpath[=,]/opt/rh/[[:graph:]]+%%g')"
    },
    "inherit": {"environment": "prepend"},
}


def repair_options(more: Sequence[str] = ()) -> list[str]:
    """auditwheel's options to bundle nothing that torch brings, nor the patterns in `more`."""
    usual = provided_libraries.patterns([accelerators.USUAL])
    return [f"--exclude={pattern}" for pattern in (*usual, *more)]


def defaults() -> dict[str, Any]:
    policy = platforms.host().release_policy
    repair = ["auditwheel", "repair", f"--plat={policy}_$(uname -m)", "--only-plat"]
    repair += [*map(shlex.quote, repair_options()), "--wheel-dir={dest_dir}", "{wheel}"]
    return {
        "manylinux-x86_64-image": policy,
        "manylinux-aarch64-image": policy,
        "repair-wheel-command": " ".join(repair),
    }


def for_project(project: Project, settings: ReleaseSettings) -> dict[str, Any]:
    file = project.root / settings.cibuildwheel if settings.cibuildwheel else project.file
    is_there = settings.cibuildwheel or file.exists()  # a setup.py needs no pyproject.toml
    own = documents.value_at(documents.read_toml(file) if is_there else {}, "tool.cibuildwheel")
    if not isinstance(own, dict) and (settings.cibuildwheel or own is not None):
        raise ConfigError(f"{file} has no [tool.cibuildwheel] table", fix="add one")
    return defaults() | (own or {})


def identifier(python: str, platform: Linux) -> str:
    return f"{python_tag(python)}-{platform.cibuildwheel_name}"


def for_job(
    base: Mapping[str, Any],
    *,
    platform: Linux,
    engine: str,
    create_args: Sequence[str],
    image: str | None,
    wheelhouse: str,
    environment: Mapping[str, str],
    config_settings: Mapping[str, str],
    passed: Sequence[str] = (),
    not_bundled: Sequence[str] = (),
    newest_gcc: int | None = None,
) -> str:
    """The text of a settings file. An override comes last, so it adds to what the project set."""
    arguments = shlex.join(create_args)
    # Not every image has uv.
    install = f"python -m pip install --quiet --no-index --no-deps --no-compile {wheelhouse}/*.whl"
    job: dict[str, Any] = {
        "select": "*",
        "container-engine": f"{engine}; create_args: {arguments}; disable_host_mount: true",
        "before-build": install,
        "build-frontend": "build; args: --no-isolation --skip-dependency-check",
        "environment": dict(environment),
        "environment-pass": ["CCACHE_REMOTE_STORAGE", *passed],  # by name, as they may be secrets
        "config-settings": dict(config_settings),
        # The audit and the smoke matrix follow, outside the container.
        "audit-command": [],
        "test-command": "",
        "inherit": {
            "before-build": "prepend",
            "environment": "append",
            "environment-pass": "append",
            "config-settings": "append",
        },
    }
    if not_bundled and {**base, **base.get("linux", {})}["repair-wheel-command"]:
        # A shell function, so that they reach the project's own repair command too.
        options = shlex.join(f"--exclude={pattern}" for pattern in not_bundled)
        job["repair-wheel-command"] = (
            f'auditwheel() {{ case $1 in repair) set -- "$@" {options};; esac; '
            'command auditwheel "$@"; }'
        )
        job["inherit"]["repair-wheel-command"] = "prepend"
    overrides, image_key = [*base.get("overrides", []), job], f"manylinux-{platform.machine}-image"
    if image:
        job[image_key] = image
    elif all(
        table.get(image_key, platform.release_policy) == platform.release_policy
        for table in (base, base.get("linux", {}), *overrides)
    ):
        overrides.append(_pinned_compiler(newest_gcc))
    overrides.append(_WITHOUT_TOOLSET_PATHS)
    return tomlkit.dumps({"tool": {"cibuildwheel": {**base, "overrides": overrides}}})


def _pinned_compiler(newest_gcc: int | None) -> dict[str, Any]:
    """The official image's own GCC moves on. These come first, so a project may choose."""
    usual = pinned.table("manylinux")["gcc"]
    toolset = f"gcc-toolset-{min(usual, newest_gcc or usual)}"
    programs = f"/opt/rh/{toolset}/root/usr/bin"
    return {
        "select": "*",
        "before-all": f"(test -x {programs}/g++ || dnf install --assumeyes {toolset}-gcc-c++)",
        "environment": {"PATH": f"{programs}:$PATH"},
        "inherit": {"before-all": "prepend", "environment": "prepend"},
    }
