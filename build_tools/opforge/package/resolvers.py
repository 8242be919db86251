"""Checks that resolvers see a wheel's computed requirements, and that they can meet them all."""

from collections import defaultdict
from contextlib import suppress
from email.parser import BytesHeaderParser

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from opforge.base import files
from opforge.base.errors import ConfigError
from opforge.base.log import Logger
from opforge.package import dist_info
from opforge.package.contents import Contents
from opforge.project import metadata
from opforge.project.model import Project
from opforge.toolchain.target import Target


def refuse_uninstallable(members: Contents, tags: str, target: Target) -> None:
    """Raises if no installer for the target would accept a wheel with this .dist-info folder."""
    text = files.content(members[f"{dist_info.folder_of(members)}/METADATA"])
    fields, python = BytesHeaderParser().parsebytes(text), target.python.version
    name, minor = fields["Name"], python.rpartition(".")[0]
    allowed, interpreter, abi = fields.get("Requires-Python", ""), *tags.split("-")[-3:-1]
    tagged = f">=3.{interpreter[3:]}" if abi == "abi3" else f"=={minor}.*"
    if abi != "none" and not _admits_any(SpecifierSet(f"{allowed},{tagged}")):
        raise ConfigError(
            f"{name} requires Python {allowed}, but its wheel is for Python {tagged}",
            fix="allow that Python in the project's metadata, or choose another with --python",
        )
    system, machine = target.platform.system, target.platform.machine
    place = {"python_version": minor, "python_full_version": python, "extra": ""}
    place |= {"platform_system": system, "platform_machine": machine}
    place |= {"sys_platform": "win32" if system == "Windows" else "linux"}
    by_name = defaultdict(list)
    for requirement in map(Requirement, fields.get_all("Requires-Dist", ())):
        with suppress(ValueError):  # such as a marker that takes the kernel's name for a version
            if requirement.marker is None or requirement.marker.evaluate(place):
                by_name[canonicalize_name(requirement.name)].append(requirement)
    for other, listed in by_name.items():
        if not _admits_any(SpecifierSet(",".join(str(item.specifier) for item in listed))):
            another = f", or build against another than {target.torch.version} with --python"
            raise ConfigError(
                f"a wheel of {name} would require {' and '.join(map(str, listed))}, "
                f"which no version of {other} satisfies",
                fix=f"widen the project's requirement{another if other == 'torch' else ''}",
            )


def _admits_any(specifier: SpecifierSet) -> bool:
    """If any version fits, one does that is a bound or lies just above one."""
    candidates = ["0"]
    for bound in (clause.version.removesuffix(".*") for clause in specifier):
        with suppress(InvalidVersion):  # `===` takes any text
            *higher, last = Version(bound).release
            next_one = ".".join(map(str, (*higher, last + 1)))
            candidates += [bound, next_one, f"{Version(bound).base_version}.0.0.0.1"]
    return any(specifier.contains(version, prereleases=True) for version in candidates)


def warn_of_static_lists(
    project: Project, computed: dict[str | None, list[str]], log: Logger
) -> None:
    """Warns of `computed` requirements, by extra or None, that [project] does not imply.

    A resolver may trust a list that `dynamic` does not name, and never ask the backend. uv does.
    """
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
