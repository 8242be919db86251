"""A static package index (PEP 503), with hashes and with metadata beside each wheel (PEP 658).

    INDEX/index.html
    INDEX/NAME/index.html       what installers read
    INDEX/NAME/index.json       the same as PEP 691; the record that the next release adds to
    INDEX/NAME/FILE, FILE.metadata

Other files in INDEX, such as the wheels of `opforge wheel`, are neither listed nor touched.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

from packaging.utils import canonicalize_name

from opforge.base import files
from opforge.base.errors import BuildError
from opforge.package import wheel_reader
from opforge.release.publish.transaction import Transaction

IndexEntry = dict[str, Any]


def add(change: Transaction, index: str, name: str, distributions: Sequence[Path]) -> None:
    folder = Path(index, canonicalize_name(name))
    entries = listed(change.root / folder)
    for path in distributions:
        digest = files.sha256(path)
        if path.name in entries and entries[path.name]["hashes"]["sha256"] != digest:
            raise already_published(change.root / folder / path.name)
        add_file(change, path, folder)
        entry = {"filename": path.name, "url": quote(path.name), "hashes": {"sha256": digest}}
        if path.suffix == ".whl":
            entry |= _add_metadata(change, path, folder)
        entries[path.name] = entry
    write(change, folder, entries)


def write(change: Transaction, folder: Path, entries: Mapping[str, IndexEntry]) -> None:
    """The pages of one project in one index, from its entries by file name."""
    index = folder.parent.name
    listing = [entries[filename] for filename in sorted(entries)]
    record = {"meta": {"api-version": "1.0"}, "name": folder.name, "files": listing}
    change.write(folder / "index.json", json.dumps(record, indent=1) + "\n")
    change.write(folder / "index.html", _page(folder.name, map(_anchor, listing)))
    projects = {page.parent.name for page in (change.root / index).glob("*/index.json")}
    anchors = (
        f'<a href="{quote(project)}/">{escape(project)}</a>'
        for project in sorted(projects | {folder.name})
    )
    change.write(Path(index, "index.html"), _page(index, anchors))


def add_file(change: Transaction, source: Path, folder: Path) -> None:
    refuse_other_bytes(source, change.root / folder)
    if not (change.root / folder / source.name).exists():
        change.copy(source, folder / source.name)


def refuse_other_bytes(source: Path, folder: Path) -> None:
    published = folder / source.name
    if published.exists() and files.sha256(published) != files.sha256(source):
        raise already_published(published)


def already_published(path: Path | str) -> BuildError:
    return BuildError(
        f"{path} is already published, with other content",
        "installers and lock files rely on its hash, so it is never replaced",
        fix="raise the version; `opforge release --out DIR` can also start another index",
    )


def listed(folder: Path) -> dict[str, IndexEntry]:
    record = folder / "index.json"
    if not record.exists() and not (folder / "index.html").exists():
        return {}
    try:
        entries = {entry["filename"]: entry for entry in json.loads(record.read_bytes())["files"]}
        for entry in entries.values():
            _anchor(entry)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise BuildError(
            f"{record} is missing or damaged",
            "it lists the earlier releases, which would drop out of the index",
            fix="restore it from the published index",
        ) from None
    return entries


def _add_metadata(change: Transaction, wheel: Path, folder: Path) -> IndexEntry:
    with wheel_reader.opened(wheel) as opened:
        metadata = opened.read(f"{opened.dist_info}/METADATA")
        requires_python = opened.headers("METADATA")["Requires-Python"]
    change.write(folder / f"{wheel.name}.metadata", metadata)
    entry: IndexEntry = {"core-metadata": {"sha256": hashlib.sha256(metadata).hexdigest()}}
    return entry | ({"requires-python": requires_python} if requires_python else {})


def _anchor(entry: IndexEntry) -> str:
    attributes = {"href": f"{entry['url']}#sha256={entry['hashes']['sha256']}"}
    if "requires-python" in entry:
        attributes["data-requires-python"] = entry["requires-python"]
    if "core-metadata" in entry:
        digest = f"sha256={entry['core-metadata']['sha256']}"
        # PEP 714 renamed the attribute; older installers know only the second name.
        attributes |= {"data-core-metadata": digest, "data-dist-info-metadata": digest}
    text = " ".join(f'{key}="{escape(value)}"' for key, value in attributes.items())
    return f"<a {text}>{escape(entry['filename'])}</a>"


def _page(title: str, anchors: Iterable[str]) -> str:
    body = "".join(f"{anchor}<br>\n" for anchor in anchors)
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="pypi:repository-version" content="1.0">\n'
        f"<title>{escape(title)}</title>\n</head>\n<body>\n{body}</body>\n</html>\n"
    )
