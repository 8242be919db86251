"""`opforge info`: shows the plan of a rebuild, and compiles nothing."""

import json

from opforge.base.context import Context
from opforge.plan import report
from opforge.workflows.building import BuildRequest
from opforge.workflows.routes import route_of


def info(request: BuildRequest, context: Context, *, as_json: bool) -> None:
    plan = route_of(request.root).plan(request, context)
    if as_json:
        report.show_warnings(plan, context.log)
        context.log.data(json.dumps(report.as_json(plan), indent=2))
    else:
        report.show_details(plan, context.log)
