"""Makes the source tree importable in the target, as `pip install -e` would.

A link can be cut short at any point. Its .dist-info folder, which lists all of its files, appears
first and at once, and goes last. Its .pth file appears last and goes first.
"""

import json
import os
from pathlib import Path

from opforge import runtime
from opforge.base import files, ownership
from opforge.base.context import Context
from opforge.plan.model import BuildPlan
from opforge.project import metadata
from opforge.project.model import Project
from opforge.toolchain import environments

_FORMAT = 1
_BANNER = "# opforge "


def file_name(project: Project) -> str:
    return f"__editable__.{project.file_name}.pth"


def import_folders(project: Project) -> list[str]:
    return [str(folder) for folder in project.import_roots]


def banner(*facts: object) -> str:
    """The first line of the link's own .pth file. It changes with these facts."""
    return f"{_BANNER}{files.fingerprint(*facts)}\n"


def path_file_text(plan: BuildPlan, git_version: str | None) -> str:
    """The .pth file. Its comment changes with the metadata that is installed along with it."""
    project = plan.project
    first_line = banner(
        project.document["project"],
        metadata.dynamic_version_text(project.file, project.document, project.import_roots),
        metadata.requirements(project.file, project.document),
        *plan.requirements,
        *filter(None, [git_version]),
    )
    hook = _hook_module(plan)
    call = f"import {hook}; {hook}.install({project.package!a})\n" if hook else ""
    return f"{first_line}{call}{environments.path_file(import_folders(project))}"


def members(plan: BuildPlan, git_version: str | None) -> dict[str, Path | bytes]:
    """What a link puts into site-packages."""
    found: dict[str, Path | bytes] = {}
    found[file_name(plan.project)] = path_file_text(plan, git_version).encode()
    if hook := _hook_module(plan):
        found[f"{hook}.py"] = runtime.FOLDER / "link_hook.py"
    return found


def _hook_module(plan: BuildPlan) -> str | None:
    """Only an ATen package that does not call the loader has one; see `torch_check.py`."""
    project = plan.project
    if not plan.abi.uses_aten:
        return None
    init = project.in_place(f"{project.package}/__init__.py")
    is_needed = init.is_file() and "_opforge" not in _read(init)
    return f"__editable___{project.file_name}_opforge" if is_needed else None


def is_current(plan: BuildPlan, pointer: str) -> bool:
    project, site = plan.project, Path(plan.target.python.site_packages)
    if _read(site / file_name(project)) != pointer:
        return False
    return any(_read(info / "RECORD") for info in _installs(site, f"{project.file_name}-"))


def installed_files(plan: BuildPlan) -> list[Path]:
    site = Path(plan.target.python.site_packages)
    links = _links(plan.project, site, to_any_tree=False)
    return [*links, *(path for link in links if link.is_dir() for path in _files_outside(link))]


def remember(plan: BuildPlan) -> None:
    """Note the target for `clean`."""
    python, file = plan.target.python, _record(plan.project)
    known = files.load_state(file, _FORMAT)
    files.save_state(file, _FORMAT, known | {python.executable: python.site_packages})


def install(plan: BuildPlan, editable_wheel: Path, context: Context) -> None:
    """pip takes a second to start, so it only takes away another copy that would hide this one."""
    from importlib import metadata

    project, python = plan.project, plan.target.python
    site, stage = Path(python.site_packages), editable_wheel.with_name("unpacked")
    _unpack(plan, editable_wheel, stage)
    uninstall(project, site, _links(project, site, to_any_tree=True))
    if list(metadata.distributions(name=project.name, path=python.search_path)):
        failure = f"cannot uninstall {project.name} from {python.executable}"
        arguments = ["uninstall", "--yes", project.name]
        environments.pip(python.executable, arguments, context, failure=failure)
    (staged,) = _installs(stage / site.relative_to("/"))
    partial = _unfinished(project, site)
    partial.mkdir()
    for file in staged.rglob("*"):  # `copytree` would hide that the disk is full
        if file.is_file():
            files.copy(file, partial / file.relative_to(staged))
    partial.rename(site / staged.name)
    for path in reversed(_files_outside(site / staged.name)):
        files.copy(stage / path.relative_to("/"), path)


def linked_targets(project: Project) -> dict[str, tuple[Path, list[Path]]]:
    """For each Python that `rebuild` linked to this tree, the arguments of `uninstall`."""
    found = {}
    for python, folder in files.load_state(_record(project), _FORMAT).items():
        site = Path(folder)
        links = _links(project, site, to_any_tree=False)
        if links or _unfinished(project, site).exists():
            found[python] = (site, links)
    return found


def uninstall(project: Project, site: Path, links: list[Path]) -> None:
    partial = _unfinished(project, site)
    files.remove(partial)
    for link in links:
        if link.is_dir():
            outside = _files_outside(link)
            for path in outside:
                path.unlink(missing_ok=True)
            ownership.remove_traces(outside)
            link.rename(partial)
            files.remove(partial)
        else:
            link.unlink(missing_ok=True)


def _unpack(plan: BuildPlan, editable_wheel: Path, stage: Path) -> None:
    """Install it below `stage`, as if that were the root of the file system."""
    import installer
    from installer.destinations import SchemeDictionaryDestination
    from installer.sources import WheelFile

    python = plan.target.python
    scheme = dict.fromkeys(("purelib", "platlib"), python.site_packages)
    prefix = Path(python.executable).parents[1]
    scheme |= {"scripts": f"{prefix}/bin", "data": str(prefix)}
    scheme["headers"] = f"{prefix}/include/site/{plan.project.name}"
    destination = SchemeDictionaryDestination(
        scheme, python.executable, "posix", destdir=str(stage)
    )
    origin = json.dumps({"url": plan.project.root.as_uri(), "dir_info": {"editable": True}})
    records = {"INSTALLER": b"opforge\n", "direct_url.json": origin.encode()}
    # Without its notes on what it last built from, uv would replace the link at its next sync.
    for info in _installs(Path(python.site_packages), f"{plan.project.file_name}-"):
        if _leads_to(info, plan.project.root):
            records |= {file.name: file.read_bytes() for file in info.glob("uv_*.json")}
    with WheelFile.open(editable_wheel) as wheel:
        installer.install(wheel, destination, records)


def _links(project: Project, site: Path, *, to_any_tree: bool) -> list[Path]:
    """The .dist-info folders of the links to this tree, under whatever name the project had then.

    `to_any_tree` adds the links of this name that lead to another copy of the project.
    """
    pointer = site / file_name(project)
    text, here = _read(pointer), f"\n{environments.path_file(import_folders(project))}"
    is_ours = text.startswith(_BANNER) and (to_any_tree or text.endswith(here))
    is_ours |= pointer.is_file() and not text
    found = []
    for info in _installs(site):
        has_our_name = info.name.startswith(f"{project.file_name}-")
        installer = _read(info / "INSTALLER").strip()
        if _leads_to(info, project.root):
            is_link = has_our_name or installer == "opforge"
        else:  # this includes what version 0.1.0 left when it was cut short
            is_link = has_our_name and is_ours and installer in ("", "opforge")
            is_link |= has_our_name and to_any_tree and installer == "opforge"
        if is_link:
            found.append(info)
    has_other_owner = not found and bool(_installs(site, f"{project.file_name}-"))
    return [*found, pointer] if is_ours and not has_other_owner else found


def _leads_to(info: Path, root: Path) -> bool:
    try:
        origin = json.loads(_read(info / "direct_url.json"))
        return bool(origin["url"] == root.as_uri() and origin["dir_info"]["editable"])
    except (ValueError, KeyError, TypeError):
        return False


def _installs(site: Path, prefix: str = "") -> list[Path]:
    names = os.listdir(site) if site.is_dir() else []
    return [site / n for n in names if n.startswith(prefix) and n.endswith(".dist-info")]


def _files_outside(info: Path) -> list[Path]:
    """The .pth file of a link, and then its other files."""
    import csv

    rows = csv.reader(_read(info / "RECORD").splitlines())
    paths = [Path(os.path.normpath(info.parent / row[0])) for row in rows if len(row) == 3]
    outside = [path for path in paths if not path.is_relative_to(info)]
    return sorted(outside, key=lambda path: path.suffix != ".pth")


def _unfinished(project: Project, site: Path) -> Path:
    """Where a .dist-info folder lies while it is filled or emptied."""
    return site / f".{project.file_name}{files.PARTIAL_SUFFIX}"


def _record(project: Project) -> Path:
    return project.state_root / "linked.json"


def _read(file: Path) -> str:
    return file.read_text("utf-8", errors="replace") if file.is_file() else ""
