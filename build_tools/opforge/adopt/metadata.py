"""Turns the metadata that setuptools wrote for a setup.py into `[project]`."""

import re
from collections.abc import Collection
from email.utils import getaddresses
from pathlib import Path
from typing import Any

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

_FOUND_BY_DEFAULT = re.compile(r"(LICEN[CS]E|COPYING|NOTICE|AUTHORS)[^/]*")
_SCRIPT_GROUPS = {"console_scripts": "scripts", "gui_scripts": "gui-scripts"}
_FOR_AN_EXTRA = re.compile(r'(.*?)(?: *; *| and )extra == "(.+)"')
_LONGEST_INLINE_TEXT = 400


def project_table(
    root: Path, given: dict[str, Any], stated: Collection[str], notes: list[str]
) -> dict[str, Any]:
    """`stated` has the keys that pyproject.toml has already, on which no note is needed."""
    links = {"Homepage": given.get("home_page"), "Download": given.get("download_url")}
    by_extra: dict[str, list[str]] = {name: [] for name in ("", *given.get("provides_extra", ()))}
    for text in given["requires_dist"]:
        requirement, extra = m.groups() if (m := _FOR_AN_EXTRA.fullmatch(text)) else (text, "")
        by_extra.setdefault(extra, []).append(requirement)
    groups: dict[str, dict[str, str]] = {}
    for group, name, value in given["entry_points"]:
        groups.setdefault(group, {})[name] = value
    license_files = given.get("license_files", [])
    table = {
        "name": re.sub(r"[^A-Za-z0-9._-]+", "-", given.get("name", root.name)).strip("._-"),
        "version": given["version"].partition("+")[0],
        "description": given.get("summary"),
        "readme": _readme(root, given, [] if "readme" in stated else notes),
        "requires-python": given.get("requires_python"),
        "license": _license(given, [] if "license" in stated else notes),
        "license-files": not all(map(_FOUND_BY_DEFAULT.fullmatch, license_files)) and license_files,
        "authors": _people(given, "author", notes),
        "maintainers": _people(given, "maintainer", notes),
        "keywords": given.get("keywords"),
        "classifiers": given.get("classifiers"),
        "dependencies": by_extra.pop(""),
        "optional-dependencies": by_extra,
        "urls": {name: url for name, url in links.items() if url} | given.get("project_urls", {}),
        **{key: groups.pop(group, None) for group, key in _SCRIPT_GROUPS.items()},
        "entry-points": groups,
    }
    return {key: value for key, value in table.items() if value}


def _readme(root: Path, given: dict[str, Any], notes: list[str]) -> str | dict[str, str] | None:
    text = given.get("description", "").strip()
    if not text:
        return None
    kind = given.get("description_content_type", "text/plain")
    candidates = sorted(path for path in root.glob("[Rr][Ee][Aa][Dd]*") if path.is_file())
    file = next((p for p in candidates if p.read_text(errors="replace").strip() == text), None)
    if file is None and candidates and len(text) > _LONGEST_INLINE_TEXT:
        file = candidates[0]
        notes.append(f"long_description: {file.name} takes its place")
    if file is None:
        return {"text": text, "content-type": kind}
    return (
        file.name if file.suffix in (".md", ".rst") else {"file": file.name, "content-type": kind}
    )


def _license(given: dict[str, Any], notes: list[str]) -> str | None:
    """[project] takes an SPDX expression, and only where no classifier names a licence."""
    text = given.get("license_expression") or given.get("license")
    if not text or any(item.startswith("License ::") for item in given.get("classifiers", ())):
        return None
    try:
        return canonicalize_license_expression(text)
    except InvalidLicenseExpression:
        notes.append(f"license={text!r:.60}: write it in [project] as an SPDX expression")
        return None


def _people(given: dict[str, Any], role: str, notes: list[str]) -> list[dict[str, str]]:
    text = given.get(f"{role}_email", "")
    addresses = getaddresses([text.strip(", ")]) if text else []
    names = [part.strip() for part in given.get(role, "").split(",") if part.strip()]
    names, emails = names or [n for n, _ in addresses if n], [email for _, email in addresses]
    if not all(re.fullmatch(r"[\w.+-]+@[\w.-]+\w", email) for email in emails):
        notes.append(f"the address {text!r}, which [project] would refuse")
        emails = []
    if len(names) == len(emails):
        return [{"name": n, "email": e} for n, e in zip(names, emails, strict=True)]
    return [*({"name": item} for item in names), *({"email": item} for item in emails)]
