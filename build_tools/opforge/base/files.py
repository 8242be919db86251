"""File operations that an interrupt cannot leave half done."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from opforge.base.context import Environ
from opforge.inputs.state import fingerprint as fingerprint
from opforge.inputs.state import signature as signature

PARTIAL_SUFFIX = ".opforge-partial"


def partial_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path)
    try:
        yield partial
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield an empty folder that is removed after the block."""
    import tempfile  # a no-op does without it

    with tempfile.TemporaryDirectory(prefix="opforge-") as folder:
        yield Path(folder)


def write_if_changed(path: Path, text: str | bytes) -> bool:
    data = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    if path.is_file() and path.read_bytes() == data:
        return False
    with replacing(path) as partial:
        partial.write_bytes(data)
    return True


def content(source: Path | bytes) -> bytes:
    return source if isinstance(source, bytes) else source.read_bytes()


def copy(source: Path, destination: Path) -> None:
    """Copy content and permissions. The mtime is new: an old one would hide the change."""
    with replacing(destination) as partial:
        shutil.copy(source, partial)


def remove(path: Path) -> None:
    """Remove a file, link or folder if it exists. Links are never followed."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def is_writable(path: Path) -> bool:
    """Whether it may be written to, or made if it is missing."""
    return os.access(next(p for p in (path, *path.parents) if os.path.exists(p)), os.W_OK)


def sha256(path: str | Path) -> str:
    with open(path, "rb") as file:
        return digest_of(file).hex()


def digest_of(stream: IO[bytes], algorithm: str = "sha256") -> bytes:
    digest = hashlib.new(algorithm)
    while block := stream.read(1 << 18):
        digest.update(block)
    return digest.digest()


def mtime(path: str | Path) -> int:
    """The modification time in nanoseconds; 0 for a missing file."""
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0


def load_state(path: Path, version: int) -> dict[str, Any]:
    """What `save_state` wrote; empty if it is missing, damaged or of another version."""
    try:
        stored = json.loads(path.read_bytes())
        state = stored["state"]
        intact = stored["version"] == version and isinstance(state, dict)
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    return dict(state) if intact else {}


def save_state(path: Path, version: int, state: dict[str, Any]) -> None:
    write_if_changed(path, json.dumps({"version": version, "state": state}))


def user_cache(environ: Environ) -> Path:
    return Path(environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "opforge"
