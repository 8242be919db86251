"""Warns where `[project]` hides a computed requirement from resolvers.

A resolver may trust a list that `dynamic` does not name, and never ask the backend. uv does.
"""

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from opforge.base.log import Logger
from opforge.project import metadata
from opforge.project.model import Project


def warn_of_static_lists(
    project: Project, computed: dict[str | None, list[str]], log: Logger
) -> None:
    """Warns of `computed` requirements, by extra or None, that [project] does not imply."""
    written = metadata.requirements(project.file, project.document)
    for extra, wanted in computed.items():
        key = "optional-dependencies" if extra else "dependencies"
        listed = [Requirement(text) for name in {None, extra} for text in written.get(name, ())]
        missing = [text for text in wanted if not _is_implied(Requirement(text), listed)]
        if missing and key not in project.document["project"].get("dynamic", ()):
            log.warn(
                f"the wheel requires {' and '.join(missing)}, but `{key}` in [project] does not "
                "say so, and uv reads only that\n"
                f'  fix: add "{key}" to `dynamic` in [project]'
            )


def _is_implied(wanted: Requirement, listed: list[Requirement]) -> bool:
    name = canonicalize_name(wanted.name)
    same = [item for item in listed if canonicalize_name(item.name) == name and not item.marker]
    given = [specifier for item in same for specifier in item.specifier]
    floors = [s.version.removesuffix(".*") for s in given if s.operator in (">", ">=", "==", "~=")]
    exact = [s.version for s in given if s.operator == "==" and "*" not in s.version]
    return bool(same) and all(
        need in given
        or any(need.contains(version, prereleases=True) for version in exact)
        or (need.operator == ">=" and any(Version(v) >= Version(need.version) for v in floors))
        for need in wanted.specifier
    )
