"""Reads a published site as a user's machine does."""

import http.client
import shutil
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from opforge.base import files
from opforge.base.errors import BuildError
from opforge.release.publish import manifest
from opforge.release.publish.manifest import Manifest, WheelEntry

_SECONDS_OF_SILENCE = 60
_FAILURES = (OSError, http.client.HTTPException, *manifest.DAMAGE)


class DownloadError(BuildError):
    """The site did not give what it should. The caller knows what the user can do instead."""


def manifest_of(address: str, stem: str) -> Manifest | None:
    """Downloads a version's manifest; None if the site does not have that version."""
    url = f"{address}/{quote(str(manifest.folder_of(stem) / manifest.FILE_NAME))}"
    with _reporting(url):
        try:
            with urllib.request.urlopen(url, timeout=_SECONDS_OF_SILENCE) as response:
                return manifest.parse(response.read())
        except urllib.error.HTTPError as problem:
            if problem.code == http.HTTPStatus.NOT_FOUND:
                return None
            raise


def wheel(address: str, name: str, entry: WheelEntry, folder: Path) -> Path:
    """Downloads a wheel into the folder and checks its hash, unless an earlier hook did."""
    path = folder / entry["file"]
    if path.is_file() and files.sha256(path) == entry["sha256"]:
        return path
    url = entry.get("url") or "/".join([address, entry["index"], name, quote(entry["file"])])
    with files.replacing(path) as partial, open(partial, "wb") as file:
        with _reporting(url), urllib.request.urlopen(url, timeout=_SECONDS_OF_SILENCE) as response:
            shutil.copyfileobj(response, file)
        file.flush()
        if (digest := files.sha256(partial)) != entry["sha256"]:
            raise DownloadError(
                f"{url} is not the wheel that was released",
                f"its SHA-256 is {digest}, and should be {entry['sha256']}",
            )
    return path


@contextmanager
def _reporting(url: str) -> Iterator[None]:
    try:
        yield
    except _FAILURES as problem:
        raise DownloadError(f"cannot read {url}", str(problem)) from None
