"""The commands and their options."""

import argparse
from collections.abc import Callable
from pathlib import Path

from opforge import __version__
from opforge.base.context import Context
from opforge.cli import commands


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="opforge", description="Build, check and release PyTorch C++/CUDA extensions."
    )
    parser.add_argument("--version", action="version", version=f"opforge {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(
        name: str, run: Callable[[argparse.Namespace, Context], None], does: str
    ) -> argparse.ArgumentParser:
        added = subparsers.add_parser(name, help=does, description=does)
        added.set_defaults(run=run)
        return added

    rebuild = command(
        "rebuild", commands.rebuild, "build what changed, and make the package importable"
    )
    _add_build_options(rebuild)
    rebuild.add_argument("--watch", action="store_true", help="rebuild whenever a file is saved")
    rebuild.add_argument("--no-link", action="store_true", help="write nothing into the target")

    wheel = command("wheel", commands.wheel, "build one wheel, for the current flags")
    _add_build_options(wheel)
    wheel.add_argument("--out", type=Path, metavar="DIR", help="default: PROJECT/wheels/{variant}")

    smoke = command("smoke", commands.smoke, "install a wheel away from its sources, and run it")
    smoke.add_argument("wheel", type=Path, metavar="WHEEL", help="or a folder, for its newest")
    _add_python(smoke)
    smoke.add_argument("--project", type=Path, default=Path(), help="whose target is the default")
    smoke.add_argument("--require-gpu", action="store_true", help="fail unless CUDA kernels ran")

    test = command(
        "test", commands.test, "rebuild; run ctest, the operator contract and pytest (-- ARGS)"
    )
    _add_build_options(test)
    test.add_argument(
        "--with", dest="extra", action="append", default=[], metavar="REQ", help="install it too"
    )

    audit = command(
        "audit", commands.audit, "check any torch extension wheel's contents, ABI and tags"
    )
    audit.add_argument("wheel", type=Path, metavar="WHEEL")
    audit.add_argument("--json", action="store_true", help="print the result as JSON")
    audit.add_argument("--max-size", type=_megabytes, metavar="MB", help="default: PyPI's limit")

    release = command(
        "release", commands.release, "build, audit and test every variant; add to the index"
    )
    _add_release_options(release)

    snapshot = command("snapshot", commands.snapshot, "record the operators' schemas as released")
    _add_project(snapshot)

    info = command("info", commands.info, "show the plan, and where each flag's value came from")
    _add_build_options(info, builds=False)
    info.add_argument("--json", action="store_true", help="print it as JSON")

    clean = command("clean", commands.clean, "remove what opforge made")
    _add_project(clean)
    clean.add_argument("--ignored", action="store_true", help="also remove what git ignores")
    clean.add_argument("--dry-run", action="store_true", help="only list it")

    init = command("init", commands.init, "write a small working project; it overwrites nothing")
    init.add_argument("folder", type=Path, metavar="DIR", help="its name names the package")
    init.add_argument("--cuda", dest="gpu_kernel", action="store_true", help="add a CUDA kernel")

    migrate = command(
        "migrate", commands.migrate, "convert a setup.py project; this runs its setup.py"
    )
    _add_project(migrate)
    _add_python(migrate)
    migrate.add_argument("--dry-run", action="store_true", help="only show the changes")
    return parser


def _add_release_options(parser: argparse.ArgumentParser) -> None:
    _add_project(parser)
    add = parser.add_argument
    add("--variant", action="append", default=[], metavar="NAME", help="only this; may be repeated")
    add("--out", type=Path, metavar="DIR", help="default: PROJECT/wheels")
    add(
        "--builder",
        choices=("manylinux", "local", "host"),
        default="manylinux",
        help="the official image (default), an image made on this machine, or no container",
    )
    add("--engine", choices=("podman", "docker"), help="default: the first that works")
    add("--no-label", action="store_true", help="one variant without +LABEL, as PyPI requires")
    add("--nightly", action="store_true", help="add .devYYYYMMDD to the version")
    add("--name", help="another distribution name for a nightly")


def _megabytes(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise argparse.ArgumentTypeError(f"give a positive number, not {text!r}")
    return float(text)


def _add_project(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "project", nargs="?", type=Path, default=Path(), metavar="PROJECT", help="default: ."
    )


def _add_python(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--python", metavar="PY", help="an interpreter or environment with torch")


def _add_build_options(parser: argparse.ArgumentParser, *, builds: bool = True) -> None:
    _add_project(parser)
    _add_python(parser)
    parser.add_argument(
        "-C", dest="flags", action="append", default=[], metavar="FLAG=VALUE", help="set a flag"
    )
    parser.set_defaults(explain=False, no_link=False)
    if builds:
        parser.add_argument("--explain", action="store_true", help="say why each step runs")
