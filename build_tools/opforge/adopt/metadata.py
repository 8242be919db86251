"""Turns the arguments of `setup()` into `[project]`."""

import configparser
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression
from packaging.utils import canonicalize_name, canonicalize_version

from opforge.adopt.worlds import SetupRun
from opforge.base.errors import ConfigError

_CONTENT_TYPES = {".md": "text/markdown", ".rst": "text/x-rst"}
_FOUND_BY_DEFAULT = re.compile(r"(LICEN[CS]E|COPYING|NOTICE|AUTHORS)[^/]*")
_SCRIPT_GROUPS = {"console_scripts": "scripts", "gui_scripts": "gui-scripts"}
_VERSION_TOOL = re.compile(r"scm|version|^pbr$")
_LONGEST_INLINE_TEXT = 400


def project_table(
    root: Path, given: dict[str, Any], stated: Collection[str], notes: list[str]
) -> dict[str, Any]:
    """`stated` has the keys that pyproject.toml has already."""

    def notes_on(key: str) -> list[str]:
        return [] if key in stated else notes

    version, _, label = str(given["version"] or "0.0.0").partition("+")
    if label:
        notes_on("version").append(
            f"the label +{label} of the version: `opforge release` adds its own"
        )
    keywords = given["keywords"] or []
    links = {"Homepage": given["url"], "Download": given["download_url"]}
    dependencies, extras = _requirements(given)
    groups = _entry_points(given["entry_points"] or {})
    license_files = given["license_files"] or []
    table = {
        "name": re.sub(r"[^A-Za-z0-9._-]+", "-", given["name"] or root.name).strip("._-"),
        "version": version,
        "description": " ".join((given["description"] or "").split()),
        "readme": _readme(root, given, notes_on("readme")),
        "requires-python": given["python_requires"],
        "license": _license(given, notes_on("license")),
        "license-files": []
        if all(map(_FOUND_BY_DEFAULT.fullmatch, license_files))
        else license_files,
        "authors": _people(given["author"], given["author_email"], notes),
        "maintainers": _people(given["maintainer"], given["maintainer_email"], notes),
        "keywords": [word.strip() for word in keywords.split(",")]
        if isinstance(keywords, str)
        else keywords,
        "classifiers": given["classifiers"],
        "dependencies": dependencies,
        "optional-dependencies": extras,
        "urls": {name: url for name, url in links.items() if url} | (given["project_urls"] or {}),
        **{key: groups.pop(group, None) for group, key in _SCRIPT_GROUPS.items()},
        "entry-points": groups,
    }
    return {key: value for key, value in table.items() if value}


def is_computed(root: Path, version: str) -> bool:
    written = re.compile(r"""["'=] *(v?\d[\w.!-]*)(?=["']|$)""", re.MULTILINE)
    return not any(_states(root / name, written, version) for name in ("setup.py", "setup.cfg"))


def _states(file: Path, pattern: re.Pattern[str], version: str) -> bool:
    """setuptools respells a version: 1.0-beta1 becomes 1.0b1."""
    found = pattern.findall(file.read_text(errors="replace")) if file.is_file() else []
    return _normalized(version) in map(_normalized, found)


def _normalized(version: str) -> str:
    return canonicalize_version(version, strip_trailing_zero=False)


def require_version_tools(seen: SetupRun, build_requires: list[str], python: str) -> None:
    """Without them, the version is silently 0.0.0."""
    lines = [*seen.setup_requires, *build_requires]
    names = {canonicalize_name(re.split(r"[^\w.-]", line)[0]) for line in lines}
    absent = names - {canonicalize_name(name) for name in seen.installed if name}
    tools = " ".join(sorted(filter(_VERSION_TOOL.search, absent)))
    if tools and seen.metadata["version"] in (None, "0.0.0"):
        raise ConfigError(
            f"setup.py takes its version from {tools}, which could not be installed",
            fix=f"check the network and pip's settings, or install it for {python} yourself",
        )


def version_attribute(root: Path, files: dict[str, str], version: str) -> str | None:
    """The `__version__` that setup.py took its version from, so that it stays in one place."""
    if not is_computed(root, version):
        return None
    assignment = re.compile(r"""^__version__ *(?:: *str *)?= *["'](.+?)["'] *(?:#.*)?$""", re.M)
    for member, source in sorted(files.items()):
        is_candidate = re.fullmatch(r"\w+/(__init__|_*version_*)\.py", member)
        if is_candidate and _states(root / source, assignment, version):
            module = member.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            return f"{module}.__version__"
    return None


def _readme(root: Path, given: dict[str, Any], notes: list[str]) -> str | dict[str, str] | None:
    text = (given["long_description"] or "").strip()
    if not text:
        return None
    kind = given["long_description_content_type"]
    candidates = sorted(path for path in root.glob("[Rr][Ee][Aa][Dd]*") if path.is_file())
    file = next((p for p in candidates if p.read_text(errors="replace").strip() == text), None)
    if file is None and candidates and len(text) > _LONGEST_INLINE_TEXT:
        file = candidates[0]
        notes.append(f"long_description: {file.name} takes its place")
    if file is None:
        return {"text": text, "content-type": kind or "text/plain"}
    if file.suffix in _CONTENT_TYPES:
        return file.name
    return {"file": file.name, "content-type": kind or "text/plain"}


def _license(given: dict[str, Any], notes: list[str]) -> str | None:
    """[project] takes an SPDX expression, and only where no classifier names a licence."""
    text = given["license_expression"] or given["license"]
    if not text or any(item.startswith("License ::") for item in given["classifiers"] or ()):
        return None
    try:
        return canonicalize_license_expression(text)
    except InvalidLicenseExpression:
        notes.append(f"license={text!r:.60}: write it in [project] as an SPDX expression")
        return None


def _people(name: str | None, email: str | None, notes: list[str]) -> list[dict[str, str]]:
    names, emails = (
        [part.strip() for part in (text or "").split(",") if part.strip()] for text in (name, email)
    )
    named = [re.fullmatch(r"(.+?) *<(.+)>", item) for item in emails]
    emails = [match[2] if match else item for match, item in zip(named, emails, strict=True)]
    names = names or [match[1] for match in named if match]
    if wrong := [item for item in emails if not re.fullmatch(r"[\w.+-]+@[\w.-]+\w", item)]:
        notes.append(f"the address {wrong[0]!r}, which [project] would refuse")
        emails = []
    if len(names) == len(emails):
        return [{"name": n, "email": e} for n, e in zip(names, emails, strict=True)]
    return [*({"name": item} for item in names), *({"email": item} for item in emails)]


def _requirements(given: dict[str, Any]) -> tuple[list[str], dict[str, list[str]]]:
    """setuptools also takes a marker as part of an extra's name: "test:python_version<'3.12'"."""
    by_extra = {"": _lines(given["install_requires"] or [])}
    for key, listed in (given["extras_require"] or {}).items():
        extra, _, marker = key.partition(":")
        marked = [f"{item}; {marker}" if marker else item for item in _lines(listed)]
        by_extra.setdefault(extra, []).extend(marked)
    return by_extra.pop(""), by_extra


def _entry_points(given: str | dict[str, Any]) -> dict[str, dict[str, str]]:
    if isinstance(given, str):
        parser = configparser.ConfigParser(delimiters="=", interpolation=None)
        parser.optionxform = str  # type: ignore[assignment, method-assign]
        parser.read_string("\n".join(_lines(given)))
        return {group: dict(parser[group]) for group in parser.sections()}
    pairs = {
        group: [line.partition("=") for line in _lines(lines)] for group, lines in given.items()
    }
    return {group: {n.strip(): v.strip() for n, _, v in items} for group, items in pairs.items()}


def _lines(given: str | list[str]) -> list[str]:
    lines = map(str.strip, given.splitlines() if isinstance(given, str) else given)
    return [line for line in lines if line and not line.startswith("#")]
