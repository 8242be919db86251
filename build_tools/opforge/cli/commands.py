"""Each command calls one workflow, which it imports only then: start-up is most of a no-op."""

from argparse import Namespace
from functools import partial
from typing import TYPE_CHECKING

from opforge.base.context import Context
from opforge.base.errors import ConfigError
from opforge.cli import idle

if TYPE_CHECKING:
    from opforge.workflows.building import BuildRequest


def rebuild(arguments: Namespace, context: Context) -> None:
    if arguments.watch:
        from opforge.workflows.watch import watch

        watch(_build_request(arguments), context)
    else:
        from opforge.workflows.idle import watched
        from opforge.workflows.rebuild import rebuild

        request = _build_request(arguments)
        rebuild(request, context)
        if note := watched(partial(rebuild, request), context):
            idle.save(arguments.words, note)


def wheel(arguments: Namespace, context: Context) -> None:
    from opforge.package.dist_info import Identity
    from opforge.workflows.wheel import build_wheel

    request = _build_request(arguments)._replace(platform=arguments.platform)
    build_wheel(request, arguments.out, Identity(), context)


def smoke(arguments: Namespace, context: Context) -> None:
    from opforge.workflows.smoke import smoke_test

    path, root, python = arguments.wheel, arguments.project, arguments.python
    smoke_test(path, root, python, context, require_gpu=arguments.require_gpu)


def test(arguments: Namespace, context: Context) -> None:
    from opforge.workflows.test import run_tests

    run_tests(_build_request(arguments), arguments.passed_on, arguments.extra, context)


def snapshot(arguments: Namespace, context: Context) -> None:
    from opforge.workflows.snapshot import record_schemas

    record_schemas(arguments.project, context)


def audit(arguments: Namespace, context: Context) -> None:
    from opforge.workflows.extras import require_release_extra

    require_release_extra()
    from opforge.workflows.audit import audit

    audit(arguments.wheel, arguments.max_size, context, as_json=arguments.json)


def release(arguments: Namespace, context: Context) -> None:
    from opforge.workflows.extras import require_release_extra

    require_release_extra()
    from opforge.workflows.release import ReleaseRequest, release

    request = ReleaseRequest(
        root=arguments.project,
        out=arguments.out,
        variants=tuple(arguments.variant),
        builder=arguments.builder,
        engine=arguments.engine,
        labelled=not arguments.no_label,
        nightly=arguments.nightly,
        name=arguments.name,
        tag=arguments.tag,
        platforms=tuple(arguments.platform),
        only_list=arguments.list,
    )
    release(request, context)


def publish(arguments: Namespace, context: Context) -> None:
    from opforge.workflows.publish import publish

    publish(arguments.folder, context)


def info(arguments: Namespace, context: Context) -> None:
    from opforge.workflows.info import info

    info(_build_request(arguments), context, as_json=arguments.json)


def doctor(arguments: Namespace, context: Context) -> None:
    from opforge.workflows.doctor import doctor

    doctor(arguments.package, arguments.python, context, as_json=arguments.json)


def clean(arguments: Namespace, context: Context) -> None:
    from opforge.workflows.clean import clean

    clean(arguments.project, context, ignored=arguments.ignored, dry_run=arguments.dry_run)


def init(arguments: Namespace, context: Context) -> None:
    from opforge.workflows.init import init

    init(arguments.folder, context.log, with_gpu_kernel=arguments.gpu_kernel)


def migrate(arguments: Namespace, context: Context) -> None:
    from opforge.workflows.migrate import migrate

    migrate(arguments.project, arguments.python, context, dry_run=arguments.dry_run)


def _build_request(arguments: Namespace) -> "BuildRequest":
    from opforge.workflows.building import BuildRequest

    given = {}
    for assignment in arguments.flags:
        name, equals, given[name] = assignment.partition("=")
        if not equals:
            raise ConfigError(f"-C {assignment} has no value", fix=f"write -C {assignment}=1")
    return BuildRequest(
        arguments.project,
        arguments.python,
        given,
        explain=arguments.explain,
        link=not arguments.no_link,
        timings=arguments.timings,
    )
