"""Each command calls one workflow, which it imports only then: start-up is most of a no-op."""

import os
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from opforge.base.context import Context
from opforge.base.errors import ConfigError
from opforge.cli import idle

if TYPE_CHECKING:
    from opforge.workflows.building import BuildRequest


def rebuild(arguments: Namespace, context: Context) -> None:
    context = _with_toolchain(arguments, context)
    if arguments.watch:
        from opforge.workflows.watch import watch

        watch(_build_request(arguments), context)
    else:
        from opforge.workflows.idle import watched
        from opforge.workflows.rebuild import rebuild

        rebuild(_build_request(arguments), context)
        note = watched(lambda quiet: rebuild(_build_request(arguments), quiet), context)
        if note and not arguments.fetch_toolchain:  # which toolchain fits was not watched
            idle.save(arguments.words, note)


def wheel(arguments: Namespace, context: Context) -> None:
    from opforge.package.dist_info import Identity
    from opforge.workflows.wheel import build_wheel

    pythons = arguments.python or [None]
    arguments.python = pythons[0]
    request = _build_request(arguments)._replace(platform=arguments.platform)
    is_local = len(pythons) == 1 and os.path.isdir(request.root)
    if arguments.shard is not None:
        from opforge.compile.shards import Shard
        from opforge.workflows.shard import compile_shard

        if not is_local:
            raise ConfigError("--shard takes a project's folder and one target", fix="name those")
        compile_shard(request, Shard.parse(arguments.shard), _with_toolchain(arguments, context))
    elif is_local:
        build_wheel(request, arguments.out, Identity(), _with_toolchain(arguments, context))
    else:
        from opforge.workflows.wheels_for import build_wheels

        wanted, fetches = arguments.project or str(request.root), arguments.fetch_toolchain
        build_wheels(wanted, pythons, request, arguments.out, context, fetches_toolchain=fetches)


def install(arguments: Namespace, context: Context) -> None:
    from opforge.workflows.install import install

    install(arguments.project, arguments.python, _build_request(arguments), context)


def smoke(arguments: Namespace, context: Context) -> None:
    from opforge.workflows.smoke import smoke_test

    path, root, python = arguments.wheel, _root(arguments), arguments.python
    smoke_test(path, root, python, context, require_gpu=arguments.require_gpu)


def test(arguments: Namespace, context: Context) -> None:
    from opforge.workflows.test import run_tests

    context = _with_toolchain(arguments, context)
    run_tests(_build_request(arguments), arguments.passed_on, arguments.extra, context)


def snapshot(arguments: Namespace, context: Context) -> None:
    from opforge.workflows.snapshot import record_schemas

    record_schemas(_root(arguments), context)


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
        root=_root(arguments),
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
        shard=arguments.shard,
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

    clean(_root(arguments), context, ignored=arguments.ignored, dry_run=arguments.dry_run)


def init(arguments: Namespace, context: Context) -> None:
    from opforge.workflows.init import init

    init(arguments.folder, context.log, with_gpu_kernel=arguments.gpu_kernel)


def migrate(arguments: Namespace, context: Context) -> None:
    from opforge.workflows.migrate import migrate

    migrate(_root(arguments), arguments.python, context, dry_run=arguments.dry_run)


def _root(arguments: Namespace) -> Path:
    from opforge.project.loading import enclosing_project

    return Path(arguments.project) if arguments.project else enclosing_project()


def _with_toolchain(arguments: Namespace, context: Context) -> Context:
    if not arguments.fetch_toolchain:
        return context
    from opforge.workflows.toolchain import with_toolchain

    return with_toolchain(_build_request(arguments), context)


def _build_request(arguments: Namespace) -> "BuildRequest":
    from opforge.workflows.building import BuildRequest

    given = {}
    for assignment in arguments.flags:
        name, equals, given[name] = assignment.partition("=")
        if not equals:
            raise ConfigError(f"-C {assignment} has no value", fix=f"write -C {assignment}=1")
    return BuildRequest(
        _root(arguments),
        arguments.python,
        given,
        explain=arguments.explain,
        link=not arguments.no_link,
        timings=arguments.timings,
    )
