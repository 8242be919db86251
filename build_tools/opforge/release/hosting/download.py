"""Reads a published site as a user's machine does, with pip's certificates, proxy and retries."""

import http.client
import io
import os
import shutil
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from opforge.base import files
from opforge.base.context import Environ
from opforge.base.errors import BuildError
from opforge.release.publish import manifest
from opforge.release.publish.manifest import Manifest, WheelEntry
from opforge.release.settings import is_secure

_SECONDS_OF_SILENCE = 60
_SECONDS_BEFORE_TRIES = (0, 0, 0.5, 1, 2, 4)
_CERTIFICATES = ("PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_FAILURES = (OSError, http.client.HTTPException)


class DownloadError(BuildError):
    """The site did not give what it should. The caller knows what the user can do instead."""


def manifest_of(address: str, stem: str, environ: Environ) -> Manifest | None:
    """Downloads a version's manifest; None if the site does not have that version."""
    url = f"{address}/{quote(str(manifest.folder_of(stem) / manifest.FILE_NAME))}"
    with _reporting(url):
        try:
            _fetch(url, content := io.BytesIO(), environ)
        except urllib.error.HTTPError as problem:
            if problem.code == http.HTTPStatus.NOT_FOUND:
                return None
            raise
        return manifest.parse(content.getvalue())


def wheel(address: str, name: str, entry: WheelEntry, folder: Path, environ: Environ) -> Path:
    """Downloads a wheel into the folder and checks its hash, unless an earlier hook did."""
    path = folder / entry["file"]
    if path.is_file() and files.sha256(path) == entry["sha256"]:
        return path
    url = entry.get("url") or "/".join([address, entry["index"], name, quote(entry["file"])])
    with files.replacing(path) as partial:
        with open(partial, "wb") as file, _reporting(url):
            _fetch(url, file, environ)
        if (digest := files.sha256(partial)) != entry["sha256"]:
            raise DownloadError(
                f"{url} is not the wheel that was released",
                f"its SHA-256 is {digest}, and should be {entry['sha256']}",
            )
    return path


class _OnlySecure(urllib.request.BaseHandler):
    def default_open(self, request: urllib.request.Request) -> None:
        """urllib calls this before each request, also after a redirect."""
        if not is_secure(request.full_url):
            raise DownloadError(f"{request.full_url} is neither https nor on this machine")


def _fetch(url: str, file: BinaryIO, environ: Environ) -> None:
    opener = _opener(environ)
    for tries, pause in enumerate(_SECONDS_BEFORE_TRIES, 1):
        time.sleep(pause)
        file.seek(0)
        file.truncate()
        try:
            with opener.open(url, timeout=_SECONDS_OF_SILENCE) as response:
                shutil.copyfileobj(response, file)
                if response.length:  # a read in pieces takes a broken connection for the end
                    raise ConnectionError(f"the last {response.length} bytes did not arrive")
            return
        except _FAILURES as problem:
            if tries == len(_SECONDS_BEFORE_TRIES) or not _may_pass(problem):
                raise


def _may_pass(problem: Exception) -> bool:
    if isinstance(problem, urllib.error.HTTPError):
        return problem.code >= 500 or problem.code == http.HTTPStatus.TOO_MANY_REQUESTS
    return not isinstance(getattr(problem, "reason", None), ssl.SSLCertVerificationError)


def _opener(environ: Environ) -> urllib.request.OpenerDirector:
    trust = ssl.create_default_context()
    if named := next(filter(None, map(environ.get, _CERTIFICATES)), None):
        path = os.path.expanduser(named)
        trust.load_verify_locations(*((None, path) if os.path.isdir(path) else (path, None)))
    proxy = environ.get("PIP_PROXY")
    proxies = urllib.request.ProxyHandler(
        dict.fromkeys(("http", "https"), proxy) if proxy else None
    )
    https = urllib.request.HTTPSHandler(context=trust)
    return urllib.request.build_opener(_OnlySecure(), proxies, https)


@contextmanager
def _reporting(url: str) -> Iterator[None]:
    try:
        yield
    except (*_FAILURES, *manifest.DAMAGE) as problem:
        raise DownloadError(f"cannot read {url}", str(problem)) from None
