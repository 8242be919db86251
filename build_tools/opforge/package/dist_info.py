"""Finds, rewrites and hands out the .dist-info folder among the members of a wheel."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path

from packaging.requirements import Requirement

from opforge.base import files
from opforge.package.contents import Contents
from opforge.project.model import underscored


@dataclass(frozen=True)
class Identity:
    """What a release may change of a distribution's name and version."""

    name: str | None = None
    version: str | None = None
    label: str | None = None

    def version_for(self, original: str) -> str:
        """The version, with the label, of a distribution whose own is `original`."""
        version = self.version or original
        joint = "." if "+" in version else "+"  # a version has only one local part
        return f"{version}{joint}{self.label}" if self.label else version


def folder_of(members: Iterable[str]) -> str:
    """The name of the .dist-info folder."""
    tops = (member.partition("/")[0] for member in members)
    return next(top for top in tops if top.endswith(".dist-info"))


def only(members: Contents) -> Contents:
    """The files of the .dist-info folder, less RECORD."""
    folder = folder_of(members)
    inside = {name: source for name, source in members.items() if name.startswith(f"{folder}/")}
    return {name: source for name, source in inside.items() if name != f"{folder}/RECORD"}


def rewritten(members: Contents, identity: Identity, requirements: Iterable[str] = ()) -> Contents:
    """The members under another name or version, and with the requirements that they lack.

    The .dist-info and .data folders are renamed. RECORD is left for `wheel_writer` to renew.
    """
    folder = folder_of(members)
    text = files.content(members[f"{folder}/METADATA"]).decode(errors="surrogateescape")
    head, *rest = re.split(r"(\r?\n\r?\n|\r?\n\Z)", text, maxsplit=1)  # the readme follows
    fields = HeaderParser().parsestr(head)
    name, version = identity.name or fields["Name"], identity.version_for(fields["Version"])
    head = re.sub(r"(?m)^Name: \S+", lambda _: f"Name: {name}", head, count=1)
    head = re.sub(r"(?m)^Version: \S+", lambda _: f"Version: {version}", head, count=1)
    for added in requirements:
        if Requirement(added) not in map(Requirement, fields.get_all("Requires-Dist", ())):
            head += f"\nRequires-Dist: {added}"
    text = "".join([head, *rest])
    changed = members | {f"{folder}/METADATA": text.encode(errors="surrogateescape")}
    changed.pop(f"{folder}/RECORD", None)
    if identity == Identity():
        return changed
    old = re.compile(rf"^{re.escape(folder.removesuffix('.dist-info'))}(?=\.(dist-info|data)/)")
    new = f"{underscored(name)}-{version}"
    return {old.sub(lambda _: new, member): source for member, source in changed.items()}


def write(members: Contents, out: Path) -> Path:
    """Writes the .dist-info folder into `out`, as a front end asks for it, and returns it."""
    for member, source in only(members).items():
        files.write_if_changed(out / member, files.content(source))
    return out / folder_of(members)
