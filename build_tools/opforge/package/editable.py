"""Makes the source tree importable in the target, as `pip install -e` would."""

import json
from pathlib import Path

from opforge.base import files
from opforge.base.context import Context
from opforge.plan.model import BuildPlan
from opforge.project import metadata
from opforge.project.model import Project
from opforge.toolchain import environments

_FORMAT = 1


def file_name(project: Project) -> str:
    return f"__editable__.{project.file_name}.pth"


def import_folders(project: Project) -> list[str]:
    return [str(folder) for folder in project.import_roots]


def path_file_text(plan: BuildPlan) -> str:
    """The .pth file. Its comment changes with the metadata that is installed along with it."""
    project = plan.project
    stamp = files.fingerprint(
        project.document["project"],
        metadata.dynamic_version_text(project.file, project.document, project.import_roots),
        metadata.requirements(project.file, project.document),
        plan.torch_requirement,
    )
    return f"# opforge {stamp}\n{environments.path_file(import_folders(project))}"


def is_current(plan: BuildPlan) -> bool:
    return _read(plan.project, plan.target.python.site_packages) == path_file_text(plan)


def install(plan: BuildPlan, editable_wheel: Path, context: Context) -> None:
    """pip takes a second to start, so it only takes away another copy that would hide this one."""
    from importlib import metadata

    import installer
    from installer.destinations import SchemeDictionaryDestination
    from installer.sources import WheelFile

    project, python = plan.project, plan.target.python
    known = files.load_state(_record(project), _FORMAT)
    files.save_state(_record(project), _FORMAT, known | {python.executable: python.site_packages})
    if list(metadata.distributions(name=project.name, path=python.search_path)):
        uninstall(project, python.executable, context)
    scheme = dict.fromkeys(("purelib", "platlib"), python.site_packages)
    scheme["scripts"] = str(Path(python.executable).parent)
    destination = SchemeDictionaryDestination(
        scheme, python.executable, "posix", overwrite_existing=True
    )
    origin = json.dumps({"url": project.root.as_uri(), "dir_info": {"editable": True}})
    records = {"INSTALLER": b"opforge\n", "direct_url.json": origin.encode()}
    with WheelFile.open(editable_wheel) as wheel:
        installer.install(wheel, destination, records)


def linked_pythons(project: Project) -> list[str]:
    """The targets that `rebuild` linked to this tree and that still point at it."""
    pointer = environments.path_file(import_folders(project))
    known = files.load_state(_record(project), _FORMAT)
    return [
        python
        for python, site in known.items()
        if Path(python).exists() and _read(project, site).endswith(f"\n{pointer}")
    ]


def uninstall(project: Project, python: str, context: Context) -> None:
    failure = f"cannot uninstall {project.name} from {python}"
    environments.pip(python, ["uninstall", "--yes", project.name], context, failure=failure)


def _record(project: Project) -> Path:
    return project.state_root / "linked.json"


def _read(project: Project, site_packages: str) -> str:
    file = Path(site_packages, file_name(project))
    return file.read_text(errors="replace") if file.is_file() else ""
