"""The reasons why a library of a wheel would not load on another machine, each with its fix."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from opforge.base.errors import BuildError
from opforge.binary.dependencies import Need
from opforge.binary.model import WINDOWS, Binary
from opforge.toolchain import provided_libraries
from opforge.verify.loading import providers
from opforge.verify.loading.binaries import WheelBinaries


class Fault(NamedTuple):
    text: str
    fix: str


class LoadSite(NamedTuple):
    """The place where the wheel was built or is tried. An audit knows nothing of it."""

    search_path: Sequence[str] = ()
    """Where its requirements may be installed."""
    is_source: Callable[[Path], bool] = lambda folder: False
    """Whether a folder belongs to the sources or the build."""
    supplies: Callable[[Need], bool] = lambda need: False
    """Whether it has the library in a place that counts as the system's."""


def of_loading(wheel: WheelBinaries, site: LoadSite) -> list[Fault]:
    found = [*missing_libraries(wheel, site), *_paths_into_sources(wheel, site)]
    return [*found, *executable_stacks(wheel)]


def require_none(faults: list[Fault], failure: str) -> None:
    if faults:
        raise BuildError(failure, *(fault.text for fault in faults), fix=fixes_of(faults))


def fixes_of(faults: Iterable[Fault]) -> str:
    return "; ".join(dict.fromkeys(fault.fix for fault in faults))


def assumed_libraries(wheel: WheelBinaries) -> list[str]:
    """Those that pass only because a requirement seems to provide them."""
    needs = (need for need in _foreign_needs(wheel) if providers.points_to_requirement(wheel, need))
    return sorted({need.name for need in needs} - {*wheel.required_libraries})


def _foreign_needs(wheel: WheelBinaries) -> list[Need]:
    return [
        need
        for need in wheel.unmet_needs()
        if not provided_libraries.is_provided(need.name) and not providers.system_has(need.name)
        if not wheel.expects_of_the_system(need.name)
    ]


def missing_libraries(wheel: WheelBinaries, site: LoadSite) -> Iterator[Fault]:
    needs = _foreign_needs(wheel)
    files = providers.installed_files(wheel.requirements, site.search_path) if needs else ()
    of_requirements = {*map(os.path.basename, files), *wheel.required_libraries}
    held = {name: item for item in wheel.all for name in item.names}
    for need in needs:
        name, text = need.name, f"{need.by.member} needs {need.name}"
        is_required = providers.points_to_requirement(wheel, need)
        if need.by.system == WINDOWS:
            # Python code names the folders that Windows searches, so any of the wheel's may count.
            if not (is_required or name.lower() in map(str.lower, held)):
                yield Fault(
                    f"{text}, which is not in the wheel, in torch or in Windows",
                    f"link it statically, or keep {name} in the project and name it in link-flags",
                )
        elif "/" in name:
            if not (is_required and name.startswith("$")):
                yield Fault(
                    f"{text} by that path, which another machine lacks",
                    f"run `patchelf --set-soname {os.path.basename(name)}` on that library, "
                    "and link against it again",
                )
        elif name in held:
            yield _out_of_reach(need, held[name])
        elif not (is_required or name in of_requirements or site.supplies(need)):
            yield Fault(
                f"{text}, which is not in the wheel, in torch, in a requirement or on the system",
                f"keep {name} in the project, name it in link-flags and do not exclude it; "
                "or require the package that has it; or, if users install it, list it in "
                "system-libraries under [tool.opforge]",
            )


def executable_stacks(wheel: WheelBinaries) -> Iterator[Fault]:
    for item in wheel.all:
        if item.executable_stack and not item.is_program:
            yield Fault(
                f"{item.member} asks for an executable stack, which glibc 2.41 and later refuse",
                "link it with -Wl,-z,noexecstack, unless it takes the address of a nested C "
                "function; for a prebuilt library run: patchelf --clear-execstack FILE",
            )


def _paths_into_sources(wheel: WheelBinaries, site: LoadSite) -> Iterator[Fault]:
    for item in wheel.all:
        for entry in item.search_path:
            if entry and not entry.startswith("$") and site.is_source(Path(entry)):
                yield Fault(
                    f"{item.member} looks for libraries in {entry!r}, a source or build folder",
                    "remove that run path from the link flags or the CMake code, "
                    "or for a prebuilt library run: patchelf --set-rpath '$ORIGIN' FILE",
                )


def _out_of_reach(need: Need, held: Binary) -> Fault:
    text = f"{need.by.member} needs {need.name}, but does not find {held.member}"
    if os.path.basename(held.member) != need.name:
        return Fault(f"{text} under that name", f"ship {held.member} as {need.name}")
    step = os.path.relpath(os.path.dirname(held.location), os.path.dirname(need.by.location))
    entry = f"$ORIGIN/{step}".removesuffix("/.")
    return Fault(
        f"{text} on its run path",
        f"link {os.path.basename(need.by.member)} with '-Wl,-rpath,{entry}', "
        f"or if it is prebuilt run: patchelf --add-rpath '{entry}' FILE",
    )
