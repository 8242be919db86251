"""The variants of a release: the toolkit and the flags of each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from opforge.base.context import Context
from opforge.cxx import flag_paths
from opforge.plan.abi import abi_of
from opforge.plan.planning import CPU_VARIANT
from opforge.plan.selection import Selected, Selection
from opforge.project import flags, named_folders, prebuilt
from opforge.project.flags import Choices
from opforge.project.model import Project
from opforge.project.settings import LibrarySettings
from opforge.release.settings import TABLE, ReleaseSettings, Variant, mistake
from opforge.toolchain import accelerators, platforms, provided_libraries
from opforge.toolchain.accelerators.interface import Accelerator

_Libraries = list[Selected[LibrarySettings]]


class ToolkitChoice(NamedTuple):
    accelerator: Accelerator
    version: str
    extra_packages: tuple[str, ...] = ()

    @property
    def is_fetched(self) -> bool:
        """Whether opforge can fetch it. Otherwise the image or the host must have it."""
        return bool(self.accelerator.conda_packages(self.version))


@dataclass(frozen=True)
class VariantPlan:
    """What all the wheels of one variant have in common."""

    variant: str
    toolkit: ToolkitChoice | None
    flags: dict[str, str]
    listed_torches: tuple[str, ...]
    """The versions of torch that the variant, or else the release, names."""
    has_libraries: bool
    not_bundled: tuple[str, ...]
    """Patterns for the libraries that come from the wheel itself, or from its requirements."""
    image: str | None


def plan(project: Project, settings: ReleaseSettings, context: Context) -> Iterator[VariantPlan]:
    choices = accelerators.read_flags(project, {}, "command line", context)
    overrides = _flags_in_environment(choices, context)
    toolkits = {name: _toolkit_of(variant) for name, variant in settings.variants.items()}
    for name, toolkit in (toolkits or _default_variants(project, choices)).items():
        own = settings.variants.get(name, Variant())
        values = _variant_flags(project, name, own, toolkit, choices, context) | overrides
        libraries = _libraries(project, choices, {flag: on == "1" for flag, on in values.items()})
        toolkit, not_bundled = _with_linked_libraries(project, toolkit, libraries)
        torches = own.torch or settings.torch
        yield VariantPlan(name, toolkit, values, torches, bool(libraries), not_bundled, own.image)


def accelerators_with_code(project: Project, context: Context) -> list[Accelerator]:
    """The accelerators that the project has code for, whether or not it releases that."""
    choices = accelerators.read_flags(project, {}, "command line", context)
    return [item for item in accelerators.ALL if _has_code_for(project, choices, item)]


def _toolkit_of(variant: Variant) -> ToolkitChoice | None:
    for accelerator in accelerators.ALL:
        if version := getattr(variant, accelerator.name):
            packages = getattr(variant, f"{accelerator.name}_packages", ())
            return ToolkitChoice(accelerator, version, packages)
    return None


def _libraries(project: Project, choices: Choices, assumed: dict[str, bool]) -> _Libraries:
    return Selection(project, flags.resolve_assuming(choices, assumed), platforms.host()).libraries


def _with_linked_libraries(
    project: Project, toolkit: ToolkitChoice | None, libraries: _Libraries
) -> tuple[ToolkitChoice | None, tuple[str, ...]]:
    """The toolkit with the vendor's libraries that these link, and what a repair must leave out."""
    written = ([word for part in item.parts for word in part.link_flags] for item in libraries)
    linking = [*map(flag_paths.with_plain_libraries, written)]
    patterns = ["$ORIGIN/*", *project.settings.system_libraries]
    for words in linking:
        if named_folders.names_in_paths(project.root, flag_paths.find(words)):
            patterns += [f"{stem}*" for word in words if (stem := prebuilt.stem_of(word))]
    if toolkit:
        vendors = toolkit.accelerator.conda_libraries(word for words in linking for word in words)
        packages = dict.fromkeys((*toolkit.extra_packages, *vendors.values()))
        toolkit, patterns = toolkit._replace(extra_packages=(*packages,)), [*patterns, *vendors]
    if toolkit and toolkit.accelerator is not accelerators.USUAL:
        patterns += provided_libraries.patterns([toolkit.accelerator])
    return toolkit, tuple(dict.fromkeys(patterns))


def _has_code_for(project: Project, choices: Choices, active: Accelerator | None) -> bool:
    """Whether a build for this accelerator, or for none, has a library of that kind."""
    assumed = {item.flag: item is active for item in accelerators.ALL}
    return any(item.accelerator is active for item in _libraries(project, choices, assumed))


def _default_variants(project: Project, choices: Choices) -> dict[str, ToolkitChoice | None]:
    """The variants that would get code of their own, by the selection that a build will make."""
    for_gpus: dict[str, ToolkitChoice | None] = {
        accelerator.variant(version): ToolkitChoice(accelerator, version)
        for accelerator in accelerators.ALL
        if _has_code_for(project, choices, accelerator)
        for version in accelerator.release_versions(uses_aten=abi_of(project).uses_aten)
    }
    needs_cpu = project.settings.libraries_optional or not for_gpus
    if needs_cpu or _has_code_for(project, choices, None):
        return {CPU_VARIANT: None} | for_gpus
    return for_gpus


def _variant_flags(
    project: Project,
    name: str,
    variant: Variant,
    toolkit: ToolkitChoice | None,
    choices: Choices,
    context: Context,
) -> dict[str, str]:
    origin = f"{TABLE}.variants.{name}"
    written = {flag: str(value) for flag, value in variant.flags.items()}
    own = _set_by(
        accelerators.read_flags(project, written, origin, context._replace(environ={})), origin
    )
    for accelerator in accelerators.ALL:
        if accelerator.flag in own:
            fix = f"set or leave out the key {accelerator.name}, the version of its toolkit"
            raise mistake(project, f"variant '{name}' sets {accelerator.flag}", fix)
        is_on = toolkit is not None and toolkit.accelerator is accelerator
        # A setup.py gets these as variables, and may take an unexpected USE_ROCM=0 for a yes.
        if is_on or accelerator is accelerators.USUAL or choices.requested(accelerator.flag):
            own[accelerator.flag] = str(int(is_on))
    return own


def _flags_in_environment(choices: Choices, context: Context) -> dict[str, str]:
    """The flags that variables set, to hand to a container, which sees none of those."""
    found = _set_by(choices, flags.ENVIRONMENT)
    for flag in (accelerator.flag for accelerator in accelerators.ALL):
        if found.pop(flag, None):
            context.log.warn(f"{flag} has no effect on a release; choose variants with --variant")
    return found


def _set_by(choices: Choices, origin: str) -> dict[str, str]:
    switches = {name: str(int(s.on)) for name, s in choices.switches.items() if s.origin == origin}
    return switches | {name: o.value for name, o in choices.options.items() if o.origin == origin}
