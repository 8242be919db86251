"""Runs uv, which finds a Python of any version and installs gigabytes of torch in seconds."""

import re
from pathlib import Path

from opforge.base import documents, process
from opforge.base.context import Environ

COMMAND = (*process.python_module("uv"), "--no-progress")


def variables(environ: Environ) -> dict[str, str]:
    """The variables for uv, with pip's indexes passed on, since uv ignores pip's own."""
    found = process.for_other_python(environ)
    if links := environ.get("PIP_FIND_LINKS"):
        found.setdefault("UV_FIND_LINKS", ",".join(links.split()))
    for name in ("INDEX_URL", "EXTRA_INDEX_URL"):
        if value := environ.get(f"PIP_{name}"):
            found.setdefault(f"UV_{name}", value)
    return found


def as_pip_variables(environ: Environ) -> dict[str, str]:
    """The indexes that uv's settings name, for pip, unless pip's own variables name some."""
    environ = {**_from_uv_toml(environ), **environ}
    named = (
        entry for n in ("UV_INDEX", "UV_EXTRA_INDEX_URL") for entry in environ.get(n, "").split()
    )
    found = {
        "PIP_INDEX_URL": environ.get("UV_DEFAULT_INDEX") or environ.get("UV_INDEX_URL"),
        "PIP_EXTRA_INDEX_URL": " ".join(re.sub(r"^[\w-]+=", "", entry) for entry in named),
        "PIP_FIND_LINKS": environ.get("UV_FIND_LINKS", "").replace(",", " "),
    }
    return {name: value for name, value in found.items() if value and name not in environ}


def _from_uv_toml(environ: Environ) -> dict[str, str]:
    """As uv's variables. Without it, a private name would be looked up on a public index."""
    home = Path(environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    files = [Path("/etc/uv/uv.toml"), home / "uv/uv.toml", Path("uv.toml")]
    files = [Path(chosen)] if (chosen := environ.get("UV_CONFIG_FILE")) else files
    found: dict[str, str] = {}
    for file in filter(Path.is_file, files) if not environ.get("UV_NO_CONFIG") else ():
        document = documents.read_toml(file)
        table = document | document.get("pip", {})
        indexes = [item for item in table.get("index", ()) if not item.get("explicit")]
        usual = next((item["url"] for item in indexes if item.get("default")), None)
        others = [item["url"] for item in indexes if not item.get("default")]
        values = {
            "UV_INDEX_URL": usual or table.get("index-url"),
            "UV_EXTRA_INDEX_URL": " ".join([*others, *table.get("extra-index-url", ())]),
            "UV_FIND_LINKS": ",".join(table.get("find-links", ())),
        }
        found |= {name: value for name, value in values.items() if value}
    return found


def run(*arguments: str | Path, environ: Environ, failure: str, fix: str | None = None) -> str:
    command, env = [*COMMAND, *arguments], variables(environ)
    return process.capture(command, failure=failure, fix=fix, env=env, cwd=Path("/")).strip()


def attempt(*arguments: str | Path, environ: Environ) -> str | None:
    """Its output, or None if it failed."""
    result = process.attempt([*COMMAND, *arguments], env=variables(environ), cwd=Path("/"))
    return result.stdout.strip() if result.returncode == 0 else None
