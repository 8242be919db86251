"""The variants of a release: the toolkit and the flags of each."""

from collections.abc import Iterator
from typing import NamedTuple

from opforge.base.context import Context
from opforge.plan.abi import abi_of
from opforge.plan.planning import CPU_VARIANT
from opforge.plan.selection import Selected, Selection
from opforge.project import flag_paths, flags, named_folders, prebuilt
from opforge.project.flags import Choices
from opforge.project.model import Project
from opforge.project.settings import LibrarySettings
from opforge.release.settings import (
    TABLE,
    ReleaseSettings,
    Variant,
    mistake,
)
from opforge.toolchain import accelerators, platforms, provided_libraries
from opforge.toolchain.accelerators.interface import Accelerator

_Libraries = list[Selected[LibrarySettings]]


class ToolkitChoice(NamedTuple):
    accelerator: Accelerator
    version: str
    extra_packages: tuple[str, ...] = ()

    @property
    def is_fetched(self) -> bool:
        """Otherwise the image or the host must have it."""
        return bool(self.accelerator.conda_packages(self.version))


class _ResolvedVariant(NamedTuple):
    toolkit: ToolkitChoice | None
    settings: Variant = Variant()


class VariantPlan(NamedTuple):
    """What all the wheels of one variant have in common."""

    name: str
    toolkit: ToolkitChoice | None
    flags: dict[str, str]
    torch: tuple[str, ...]
    """The versions that the variant names for itself."""
    has_libraries: bool
    not_bundled: tuple[str, ...]
    image: str | None


def plan(project: Project, settings: ReleaseSettings, context: Context) -> Iterator[VariantPlan]:
    choices = flags.read(project, {}, "command line", accelerators.built_in_flags(), context)
    overrides = _flags_in_environment(choices, context)
    named = {name: _resolve(variant) for name, variant in settings.variants.items()}
    for name, variant in (named or _default_variants(project, choices)).items():
        values = _variant_flags(project, name, variant, choices, context) | overrides
        libraries = _libraries(project, choices, {flag: on == "1" for flag, on in values.items()})
        toolkit, not_bundled = _with_linked_libraries(project, variant.toolkit, libraries)
        own = variant.settings
        yield VariantPlan(name, toolkit, values, own.torch, bool(libraries), not_bundled, own.image)


def accelerators_with_code(project: Project, context: Context) -> list[Accelerator]:
    """Whether or not the project releases a variant for them."""
    choices = flags.read(project, {}, "command line", accelerators.built_in_flags(), context)
    return [
        item for item in accelerators.ALL if item in _accelerators_in_use(project, choices, item)
    ]


def _resolve(variant: Variant) -> _ResolvedVariant:
    for accelerator in accelerators.ALL:
        if version := getattr(variant, accelerator.name):
            packages = getattr(variant, f"{accelerator.name}_packages", ())
            return _ResolvedVariant(ToolkitChoice(accelerator, version, packages), variant)
    return _ResolvedVariant(None, variant)


def _libraries(project: Project, choices: Choices, assumed: dict[str, bool]) -> _Libraries:
    return Selection(project, flags.resolve_assuming(choices, assumed), platforms.host()).libraries


def _with_linked_libraries(
    project: Project, toolkit: ToolkitChoice | None, libraries: _Libraries
) -> tuple[ToolkitChoice | None, tuple[str, ...]]:
    """The toolkit with the vendor's libraries that these link, and what a repair must leave out."""
    written = ([word for part in item.parts for word in part.link_flags] for item in libraries)
    linking = [*map(flag_paths.with_plain_libraries, written)]
    patterns = ["$ORIGIN/*"]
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


def _accelerators_in_use(
    project: Project, choices: Choices, active: Accelerator | None
) -> list[Accelerator | None]:
    """That of each library, in a build for `active`."""
    assumed = {item.flag: item is active for item in accelerators.ALL}
    return [item.accelerator for item in _libraries(project, choices, assumed)]


def _default_variants(project: Project, choices: Choices) -> dict[str, _ResolvedVariant]:
    """Each one that would get code of its own, by the selection that its build will make."""
    variants = {
        accelerator.variant(version): _ResolvedVariant(ToolkitChoice(accelerator, version))
        for accelerator in accelerators.ALL
        if accelerator in _accelerators_in_use(project, choices, accelerator)
        for version in accelerator.release_versions(uses_aten=abi_of(project).uses_aten)
    }
    has_cpu_build = (
        _accelerators_in_use(project, choices, None)
        or project.settings.libraries_optional
        or not variants
    )
    return ({CPU_VARIANT: _ResolvedVariant(None)} if has_cpu_build else {}) | variants


def _variant_flags(
    project: Project, name: str, variant: _ResolvedVariant, choices: Choices, context: Context
) -> dict[str, str]:
    origin = f"{TABLE}.variants.{name}"
    written = {flag: str(value) for flag, value in variant.settings.flags.items()}
    alone = context._replace(environ={})
    own = _set_by(
        flags.read(project, written, origin, accelerators.built_in_flags(), alone), origin
    )
    for accelerator in accelerators.ALL:
        if accelerator.flag in own:
            fix = f"set or leave out the key {accelerator.name}, the version of its toolkit"
            raise mistake(project, f"variant '{name}' sets {accelerator.flag}", fix)
        is_on = variant.toolkit is not None and variant.toolkit.accelerator is accelerator
        # A setup.py gets these as variables, and may take an unexpected USE_ROCM=0 for a yes.
        if is_on or accelerator is accelerators.USUAL or choices.requested(accelerator.flag):
            own[accelerator.flag] = str(int(is_on))
    return own


def _flags_in_environment(choices: Choices, context: Context) -> dict[str, str]:
    """A container sees nothing of the user's environment, so these are handed to it."""
    found = _set_by(choices, flags.ENVIRONMENT)
    for flag in (accelerator.flag for accelerator in accelerators.ALL):
        if found.pop(flag, None):
            context.log.warn(f"{flag} has no effect on a release; choose variants with --variant")
    return found


def _set_by(choices: Choices, origin: str) -> dict[str, str]:
    switches = {name: str(int(s.on)) for name, s in choices.switches.items() if s.origin == origin}
    return switches | {name: o.value for name, o in choices.options.items() if o.origin == origin}
