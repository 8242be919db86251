"""`opforge info`: shows the plan of a rebuild, and makes nothing."""

import json

from opforge.base.context import Context
from opforge.plan import report
from opforge.workflows.building import BuildRequest, plan_without_building


def info(request: BuildRequest, context: Context, *, as_json: bool) -> None:
    plan = plan_without_building(request, context)
    if as_json:
        context.log.data(json.dumps(report.as_json(plan), indent=2))
    else:
        report.show_details(plan, context.log)
