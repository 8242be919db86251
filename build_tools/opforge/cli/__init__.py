"""The `opforge` command: parse, call, report. Each command imports only what it runs."""

import argparse
import atexit
import errno
import gc
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from opforge import __version__
from opforge.base import log
from opforge.base.errors import BuildError, ConfigError, OpforgeError, disk_full

if TYPE_CHECKING:
    from opforge.workflows.building import Request

Arguments = argparse.Namespace


def main(argv: Sequence[str] | None = None) -> int:
    # Python would spend a tenth of a no-op rebuild looking for garbage among the imported modules.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    words = list(sys.argv[1:] if argv is None else argv)
    passed_on: list[str] = []
    if words[:1] == ["test"] and "--" in words:
        words, passed_on = words[: words.index("--")], words[words.index("--") + 1 :]
    arguments = _parser().parse_args(words, Arguments(passed_on=passed_on))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        arguments.run(arguments)
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (OpforgeError, OSError) as problem:
        error = explain(problem)
        log.error(str(error))
        return error.exit_code
    except KeyboardInterrupt:
        log.error("interrupted")
        return 130
    return 0


def explain(problem: OpforgeError | OSError) -> OpforgeError:
    if isinstance(problem, OpforgeError):
        return problem
    where = f": {problem.filename}" if problem.filename else ""
    if problem.errno in (errno.ENOSPC, errno.EDQUOT):
        return disk_full(where)
    return BuildError(f"{problem.strerror or problem}{where}", fix="correct that and run it again")


def _request(arguments: Arguments) -> "Request":
    from opforge.workflows.building import Request

    given = {}
    for assignment in arguments.flags:
        name, equals, given[name] = assignment.partition("=")
        if not equals:
            raise ConfigError(f"-C {assignment} has no value", fix=f"write -C {assignment}=1")
    options = {"explain": arguments.explain, "link": not arguments.no_link}
    return Request(arguments.project, arguments.python, given, **options)


def _rebuild(arguments: Arguments) -> None:
    from opforge.workflows import building as pipeline

    if arguments.watch:
        from opforge.workflows.watch import watch

        watch(_request(arguments))
    else:
        pipeline.rebuild(_request(arguments))


def _wheel(arguments: Arguments) -> None:
    from opforge.package.packing import Identity
    from opforge.workflows import building as pipeline

    pipeline.wheel(_request(arguments), arguments.out, Identity())


def _smoke(arguments: Arguments) -> None:
    from opforge.verify import smoke

    wheel = smoke.newest_wheel(arguments.wheel)
    smoke.check_snapshot(wheel, arguments.project)
    python = arguments.python or smoke.default_python(arguments.project)
    smoke.smoke(wheel, python, require_gpu=arguments.require_gpu)


def _test(arguments: Arguments) -> None:
    from opforge.workflows import building as pipeline
    from opforge.workflows import test as suite

    suite.run(pipeline.rebuild(_request(arguments)), arguments.passed_on, arguments.extra)


def _snapshot(arguments: Arguments) -> None:
    from opforge import project as config
    from opforge.verify.contract import snapshot as contract_snapshot

    project = config.load(arguments.project)
    if project.settings.ops is None:
        raise ConfigError(f"{project.name} declares no operators", fix='add ops = "ops.yaml"')
    contract_snapshot.update(project.root / project.settings.ops)


def _audit(arguments: Arguments) -> None:
    import json

    from opforge import release

    release.require_extra()
    from opforge.verify.audit import audit

    result = audit(arguments.wheel, arguments.max_size or release.PYPI_SIZE_LIMIT_MB)
    if arguments.json:
        print(json.dumps(result.as_json(), indent=2))
    else:
        result.show()
    if result.failed:
        raise BuildError(f"{result.wheel} failed {log.count(len(result.failed), 'check')}")


def _release(arguments: Arguments) -> None:
    from opforge import release

    release.require_extra()
    from opforge.workflows import release as run

    run.release(
        run.Request(
            root=arguments.project,
            out=arguments.out,
            variants=tuple(arguments.variant),
            builder=arguments.builder,
            engine=arguments.engine,
            labelled=not arguments.no_label,
            nightly=arguments.nightly,
            name=arguments.name,
        )
    )


def _info(arguments: Arguments) -> None:
    import json

    from opforge.plan import report
    from opforge.workflows import building as pipeline

    plan = pipeline.describe(_request(arguments))
    if arguments.json:
        print(json.dumps(report.as_json(plan), indent=2))
    else:
        report.show_details(plan)


def _clean(arguments: Arguments) -> None:
    from opforge.workflows import building as pipeline

    pipeline.clean(arguments.project, ignored=arguments.ignored, dry_run=arguments.dry_run)


def _init(arguments: Arguments) -> None:
    from opforge.adopt.init import init

    init(arguments.folder, cuda=arguments.cuda)


def _migrate(arguments: Arguments) -> None:
    from opforge.adopt.migrate import migrate

    migrate(arguments.project, arguments.python, dry_run=arguments.dry_run)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="opforge", description="Build, check and release PyTorch C++/CUDA extensions."
    )
    parser.add_argument("--version", action="version", version=f"opforge {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: Callable[[Arguments], None], does: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=does, description=does)
        added.set_defaults(run=run)
        return added

    rebuild = command("rebuild", _rebuild, "build what changed, and make the package importable")
    _add_build_options(rebuild)
    rebuild.add_argument("--watch", action="store_true", help="rebuild whenever a file is saved")
    rebuild.add_argument("--no-link", action="store_true", help="write nothing into the target")

    wheel = command("wheel", _wheel, "build one wheel, for the current flags")
    _add_build_options(wheel)
    wheel.add_argument("--out", type=Path, metavar="DIR", help="default: PROJECT/wheels/{variant}")

    smoke = command("smoke", _smoke, "install a wheel away from its sources, and run it")
    smoke.add_argument("wheel", type=Path, metavar="WHEEL", help="or a folder, for its newest")
    _add_python(smoke)
    smoke.add_argument("--project", type=Path, default=Path(), help="whose target is the default")
    smoke.add_argument("--require-gpu", action="store_true", help="fail unless CUDA kernels ran")

    test = command("test", _test, "rebuild; run ctest, the operator contract and pytest (-- ARGS)")
    _add_build_options(test)
    test.add_argument(
        "--with", dest="extra", action="append", default=[], metavar="REQ", help="install it too"
    )

    audit = command("audit", _audit, "check any torch extension wheel's contents, ABI and tags")
    audit.add_argument("wheel", type=Path, metavar="WHEEL")
    audit.add_argument("--json", action="store_true", help="print the result as JSON")
    audit.add_argument("--max-size", type=_megabytes, metavar="MB", help="default: PyPI's limit")

    release = command("release", _release, "build, audit and test every variant; add to the index")
    _add_release_options(release)

    snapshot = command("snapshot", _snapshot, "record the operators' schemas as released")
    _add_project(snapshot)

    info = command("info", _info, "show the plan, and where each flag's value came from")
    _add_build_options(info, builds=False)
    info.add_argument("--json", action="store_true", help="print it as JSON")

    clean = command("clean", _clean, "remove what opforge made")
    _add_project(clean)
    clean.add_argument("--ignored", action="store_true", help="also remove what git ignores")
    clean.add_argument("--dry-run", action="store_true", help="only list it")

    init = command("init", _init, "write a small working project; it overwrites nothing")
    init.add_argument("folder", type=Path, metavar="DIR", help="its name names the package")
    init.add_argument("--cuda", action="store_true", help="add a CUDA kernel")

    migrate = command("migrate", _migrate, "convert a setup.py project; this runs its setup.py")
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
