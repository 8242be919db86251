"""Why a package, built by anybody, does not import or cannot use the GPU."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from opforge.base.errors import near_match
from opforge.base.log import counted
from opforge.doctor import copies, gpu, libraries, python_and_torch
from opforge.doctor.copies import PackageCopy
from opforge.doctor.interpreter import Crash, ImportFailure, ImportTrial, Interpreter
from opforge.doctor.report import Finding, Report, merged
from opforge.runtime import causes
from opforge.runtime.installation import Installation

WITH_PKG_RESOURCES = "setuptools<81"

_IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError")


def check(name: str, python: Interpreter, report: Report) -> None:
    seen = python.locate(name)
    python_and_torch.describe(seen, report)
    if script := python_and_torch.hiding_script(seen):
        report.findings.append(script)
        return
    copy = copies.find(name, python, seen)
    installed = copies.hidden_by(copy) if copy else None
    if copy is None or (copy.is_plain_folder and not (installed or copy.libraries)):
        report.findings.append(_not_installed(name, seen.executable, seen.search_path))
        return
    trial = _try(copy)
    if installed:
        report.findings.append(hiding := _hidden(copy, installed, trial))
        if hiding.is_fault:  # the user will go on to the installed copy, which may fail too
            copy, trial = installed, _try(installed)
    install, checked = copy.install, libraries.LibraryCheck(copy, trial)
    install.rules_out_torch = _rules_out_torch(install)
    _describe(copy, trial, len(checked.loaded), report)
    python_and_torch.check_import(python, seen, trial, report)
    if report.has("hidden-module"):  # any other failure may follow from that
        return
    report.findings += merged(checked.findings())
    if install.rules_out_torch and not report.has("other-torch"):
        cause = causes.other_torch(f"it requires {install.torch_requirement}", install)
        report.findings.append(Finding.of(install.name, cause))
    report.findings += _unexplained(copy, trial, report)
    gpu.check_package(copy, gpu.check_torch(install, trial, python.environ, report), report)
    report.findings = merged(report.findings)


def _try(copy: PackageCopy) -> ImportTrial:
    return copy.python.try_import(copy.module, libraries.worth_loading(copy))


def _describe(copy: PackageCopy, trial: ImportTrial, loaded: int, report: Report) -> None:
    install, failure = copy.install, trial.failure
    version = f" {install.distribution.version}" if install.distribution else ""
    report.facts["package"] = f"{install.name}{version} ({copy.location})"
    if install.record:
        built = f"with torch {install.record['torch']}, for {install.torch_requirement}"
        report.facts["built"] = f"{built}, by opforge {install.record['opforge']}"
    elif install.torch_requirement:
        report.facts["built"] = f"for {install.torch_requirement}"
    if isinstance(failure, ImportFailure):
        report.facts["import"] = f"fails with {failure.text.splitlines()[0]:.200}"
    else:
        success = f"works, and loads {counted(loaded, 'compiled file')}"
        report.facts["import"] = str(failure or success)


def _not_installed(name: str, python: str, search_path: list[str]) -> Finding:
    fix = "install it there, or name the environment that has it with --python"
    if match := near_match(name, copies.installed_names(search_path), cutoff=0.8):
        is_same = canonicalize_name(match) == canonicalize_name(name)
        fix = "its files are gone; install it again" if is_same else f"did you mean '{match}'?"
    return Finding("not-installed", name, f"it is not installed for {python}", "", fix)


def _hidden(tree: PackageCopy, installed: PackageCopy, trial: ImportTrial) -> Finding:
    root, on_path = tree.root.resolve(), tree.python.environ.get("PYTHONPATH", "").split(os.pathsep)
    fixes = ["start Python in another folder"] * tree.root.samefile(".")
    named = (folder for folder in on_path if folder and Path(folder).resolve() == root)
    fixes += [f"remove {folder} from PYTHONPATH" for folder in named]
    fix = ", and ".join(fixes) or f"remove {root} from the .pth file in site-packages that names it"
    is_unbuilt = bool(installed.libraries) and not any(map(Path.exists, tree.libraries))
    return Finding(
        "hidden-by-source-tree",
        tree.module,
        f"the source tree {tree.location} hides the installed copy",
        f"the installed copy in {installed.location}",
        fix,
        is_fault=is_unbuilt or tree.is_plain_folder or bool(trial.failure),
        error=trial.failure.text if isinstance(trial.failure, ImportFailure) else "",
    )


def _rules_out_torch(install: Installation) -> bool:
    with suppress(InvalidRequirement, InvalidVersion):
        if install.torch and install.torch_requirement:
            admits, version = (
                Requirement(install.torch_requirement).specifier,
                install.torch.version,
            )
            # A nightly counts as the release that it leads to.
            spellings = (version, Version(version).base_version)
            return not any(admits.contains(text, prereleases=True) for text in spellings)
    return False


def _unexplained(copy: PackageCopy, trial: ImportTrial, report: Report) -> Iterator[Finding]:
    """The failure of the import, unless it follows from what has been found."""
    failure, install = trial.failure, copy.install
    if isinstance(failure, Crash):
        if not report.has("damaged-library", "broken-torch"):
            subject = failure.library and copy.name_of(os.path.realpath(failure.library))
            cause = libraries.of_crash(failure, install)
            yield Finding.of(subject or copy.module, cause, error=failure.output)
        return
    if failure is None:
        return
    top, own = failure.missing.partition(".")[0], copy.module.partition(".")[0]
    is_explained = any(finding.kind != "hidden-by-source-tree" for finding in report.faults)
    error = "\n".join(filter(None, [failure.text, failure.where and f"at {failure.where}"]))
    project, is_required = _unbuilt_project(copy), top != own and _unmet(install, top)
    if install.torch is None and "torch" in (top, *failure.cause.split("'")[1:2]):
        yield Finding.of(copy.module, causes.of_it(causes.no_torch(install)))
    elif top == "torch" and not report.has("broken-torch"):
        cause = causes.other_torch(f"it imports {failure.missing}, which this torch lacks", install)
        if not install.rules_out_torch:  # no compiler changes an import
            newer = install.pip("install", "--upgrade", install.name)
            cause = cause._replace(fix=f"{newer}, or install the torch that it was written for")
        yield Finding.of(copy.module, cause, error=error)
    elif top and top != "torch" and (is_required or not top.lstrip("_").startswith(own)):
        problem = f"it imports {failure.missing}, which is not installed"
        yield Finding(
            "missing-module", copy.module, problem, "", _how_to_install(top, install), error=error
        )
    elif project and own in failure.text and failure.text.startswith(_IMPORT_ERRORS):
        problem = f"{copy.location} holds only its sources"
        yield Finding("not-built", copy.module, problem, "", _build(project, install), error=error)
    elif not is_explained:
        yield _of_other_error(copy, failure, error)


def _of_other_error(copy: PackageCopy, failure: ImportFailure, error: str) -> Finding:
    install = copy.install
    cause = causes.of_error(f"{failure.text}\n{failure.cause}", install)
    if cause.kind != "load-failure":  # of a library outside the package
        return Finding.of(copy.module, cause, error=error)
    if gone := re.search(r"(deprecated|removed) in (?:the )?NumPy (1\.20|2\.0)", failure.text):
        older = "numpy<2" if gone[2] == "2.0" else "numpy<1.24"  # which removed those of 1.20
        problem, fix = "it uses what NumPy has removed", install.pip("install", older)
        return Finding("other-numpy", copy.module, problem, "", fix, error=error)
    _, _, own_fix = failure.text.partition("\n  fix: ")
    fix = "correct what the error names, or tell its maintainers"
    if own_fix:
        fix = own_fix
    elif install.distribution and failure.text.startswith(_IMPORT_ERRORS):
        fix = f"{install.reinstall()}; if that does not help, tell its maintainers"
    error = error.replace(f"\n  fix: {own_fix}", "")
    return Finding("import-error", copy.module, "its import raises an error", "", fix, error=error)


def _how_to_install(module: str, install: Installation) -> str:
    """Says how to install a module. Its name alone may be that of a stranger's package."""
    if module == "pkg_resources":
        return install.pip("install", WITH_PKG_RESOURCES)
    if unmet := _unmet(install, module) or _unmet(install):
        return install.pip("install", *unmet)
    return f"install the package that has {module}; `{install.pip('check')}` may name it"


def _unmet(install: Installation, name: str = "") -> list[str]:
    """Its requirements that are not installed; or the one of this name, even from an extra."""
    installed, found = {*map(canonicalize_name, copies.installed_names(install.search_path))}, []
    for text in (install.distribution.requires if install.distribution else None) or ():
        with suppress(InvalidRequirement):
            own = canonicalize_name((wanted := Requirement(text)).name)
            if (
                own == canonicalize_name(name)
                if name
                else not (wanted.marker or own in {*installed, "torch"})
            ):
                found.append(f"{wanted.name}{wanted.specifier}")
    return found[:1] if name else found


def _unbuilt_project(copy: PackageCopy) -> Path | None:
    folders = () if copy.libraries else (copy.root, copy.root.parent)
    names = ("pyproject.toml", "setup.py")
    return next((f for f in folders if any((f / name).is_file() for name in names)), None)


def _build(project: Path, install: Installation) -> str:
    settings = project / "pyproject.toml"
    if settings.is_file() and b"[tool.opforge" in settings.read_bytes():
        return (
            f"run `{shlex.join(['opforge', 'rebuild', str(project), '--python', install.python])}`"
        )
    return f"run `{install.pip('install', '--no-build-isolation', '-e', str(project))}`"
