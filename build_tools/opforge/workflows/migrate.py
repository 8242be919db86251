"""`opforge migrate`: runs a setup.py on a copy, and writes the pyproject.toml that replaces it."""

import difflib
import textwrap
import time
from pathlib import Path

from opforge.adopt import comparison, migration, stable_trial
from opforge.adopt.layout import Layout
from opforge.adopt.migration import Migration
from opforge.base import ownership, toml
from opforge.base.context import Context
from opforge.base.errors import ConfigError
from opforge.base.log import Logger
from opforge.base.versions import release_of
from opforge.inputs.probe_cache import ProbeCache
from opforge.project import flags, origin, requirements
from opforge.project.loading import load
from opforge.project.settings import FIRST_STABLE_TORCH
from opforge.setup_py.simulation.simulator import simulating
from opforge.toolchain.target import Target
from opforge.toolchain.target_choice import existing_target


def migrate(root: Path, python: str | None, context: Context, *, dry_run: bool) -> None:
    started, log, environ = time.monotonic(), context.log, context.environ
    root = root.resolve()
    before, file = migration.read_pyproject(root), root / "pyproject.toml"
    stored = ownership.read_for_edit(file)
    target = existing_target(None, python, environ, ProbeCache(), root)
    if target is None:
        raise ConfigError(
            "setup.py needs torch, but no active environment has it",
            fix="name the one that you build in with --python",
        )
    log.say(
        f"Running the project's own code: setup.py, on a copy, under {target.python.executable}"
    )
    declared = requirements.declared(toml.loads(before))
    with simulating(root, target, declared, context, dry_run=dry_run) as simulator:
        change = migration.convert(simulator, before)
    _refuse_credentials(before, change, log)
    if dry_run:
        _show_changes(before, change.pyproject, change.layout, log)
    else:
        _write(file, stored, change.pyproject, change.layout, log)
    _show_losses(change, target, log)
    _try_stable_abi(change, root, target, context)
    origin.warn_if_local(log)
    what = (
        f"{file} ({change.library_count} {'library' if change.library_count == 1 else 'libraries'})"
    )
    log.done(f"Would write {what}" if dry_run else f"Wrote {what}", started)
    if not dry_run:
        load(root)  # whatever is still wrong shows now, and not in the first build
        log.say("setup.py no longer takes part. Next: opforge rebuild")


def _try_stable_abi(change: Migration, root: Path, target: Target, context: Context) -> None:
    is_new = release_of(target.torch.version) >= release_of(FIRST_STABLE_TORCH)
    is_wanted = flags.WORDS.get(context.environ.get(flags.USE_STABLE_ABI, "").lower(), True)
    if change.aten_compiles and is_new and is_wanted:
        context.log.say(
            f"Trying the sources on the stable ABI; {flags.USE_STABLE_ABI}=0 skips this"
        )
        verdict = stable_trial.verdict(change.aten_compiles, root, target, context.environ)
        context.log.say(textwrap.indent(verdict, "  "))


def _refuse_credentials(before: str, change: Migration, log: Logger) -> None:
    """What `migrate` writes is to be committed, and a masked value would be a wrong one."""
    texts = {name: data.decode(errors="replace") for name, data in change.layout.new_files.items()}
    present = log.redacted.found_in(before)
    for name, text in (texts | {"pyproject.toml": change.pyproject}).items():
        for credential, source in log.redacted.found_in(text).items():
            if credential not in present:
                raise ConfigError(
                    f"{name} would hold {source}, so nothing was changed",
                    next(line.strip() for line in text.splitlines() if credential in line),
                    fix="migrate without that variable, or take the credential out of setup.py; "
                    "pip and git can log in through ~/.netrc",
                )


def _show_changes(before: str, after: str, found: Layout, log: Logger) -> None:
    old, new = before.splitlines(), after.splitlines()
    for line in difflib.unified_diff(old, new, "pyproject.toml", "pyproject.toml", lineterm=""):
        is_change = line.startswith(("+", "-"))
        log.say(log.paint(line, "green" if line[0] == "+" else "red") if is_change else line)
    for name in found.new_files:
        log.say(f"would write {name}")
    for name, folder in found.links.items():
        log.say(f"would link {name} to {folder}")


def _write(file: Path, stored: bytes | None, text: str, found: Layout, log: Logger) -> None:
    root = file.parent
    for name, content in found.new_files.items():
        log.say(f"{'wrote' if ownership.create(root / name, content) else 'kept your'} {name}")
    for name, folder in found.links.items():
        if ownership.create_link(root / name, folder):
            log.say(f"linked {name} to {folder}, because a package must lie under its own name")
    ownership.edit(file, stored, text)


def _show_losses(change: Migration, target: Target, log: Logger) -> None:
    log.say(f"Compared the new settings with setup.py in {len(change.worlds)} worlds")
    plain = (w for w in change.worlds if not (w.gpu or w.variables or w.is_another_computer))
    gpus = [world.gpu for world in change.worlds if world.gpu]
    titles = [*map(comparison.title, plain), *([f"GPUs {gpus[0]} to {gpus[-1]}"] if gpus else [])]
    log.field("machines", ", ".join([*titles, comparison.ANOTHER_COMPUTER]))
    if settings := dict.fromkeys(f"{n}={v}" for w in change.worlds for n, v in w.variables):
        log.field("variables", " ".join(settings))
    here = f"{target.platform.name} and Python {target.python.version}"
    log.field("not tried", f"arguments for setup.py, or any other system than {here}")
    log.say(
        "  Apart from Python's own options (-g, -Wall) and what is not carried over, "
        + ("these differ:" if change.differences else "nothing differs.")
    )
    for difference in change.differences:
        log.say(f"  - {difference}")
    if change.notes:
        log.say(log.paint("Not carried over:", "yellow"))
    for note in change.notes:
        log.say(f"  - {note}")
