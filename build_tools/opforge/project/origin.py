"""Names this copy of opforge in a requirement. A bare name could fetch a stranger's package."""

import json
from importlib import metadata
from pathlib import Path

import opforge
from opforge.base.log import Logger
from opforge.base.redaction import without_login


def requirement() -> str:
    url = _url()
    return f"opforge @ {url}" if url else f"opforge=={opforge.__version__}"


def warn_if_local(log: Logger) -> None:
    url = _url()
    if url is None:
        log.warn("opforge came from an index; [build-system] needs that same index, or a URL")
    elif "file://" in url:
        log.warn(f"[build-system] names {url}; other machines need a git URL there")


def _url() -> str | None:
    package = Path(opforge.__file__).resolve().parent
    for distribution in metadata.distributions(name="opforge", path=[str(package.parent)]):
        if text := distribution.read_text("direct_url.json"):  # PEP 610
            origin = json.loads(text)
            url = without_login(origin["url"])
            if vcs := origin.get("vcs_info"):
                url = url.replace("file:///", "file://localhost/")  # older pip demands a host
                url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
            return (
                f"{url}#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else url
            )
    checkout = package.parent.parent
    is_checkout = package.parent.name == "build_tools" and (checkout / "pyproject.toml").is_file()
    return checkout.as_uri() if is_checkout else None
