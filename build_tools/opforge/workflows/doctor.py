"""`opforge doctor`: checks the machine for building, or says why a package does not import."""

import json
import re

from opforge.base.context import Context
from opforge.base.errors import BuildError, ConfigError
from opforge.base.log import counted
from opforge.doctor import machine, package, python_and_torch
from opforge.doctor.report import Report


def doctor(name: str | None, python: str | None, context: Context, *, as_json: bool) -> None:
    if name is not None and (name.endswith(".whl") or not re.fullmatch(r"\w+([-.]\w+)*", name)):
        raise ConfigError(
            f"{name!r:.200} is not the name of a package",
            fix="give the name that you import or install; for a wheel, use `opforge audit`",
        )
    interpreter, report = python_and_torch.choose(python, context.environ), Report(name)
    if name:
        package.check(name, interpreter, report)
    else:
        machine.check(interpreter, report, was_named=bool(python))
    if as_json:
        context.log.data(json.dumps(report.as_json(), indent=2))
    else:
        report.show(context.log)
        context.log.say("" if report.faults else "\nNo fault was found.")
    if report.faults:
        raise BuildError(f"found {counted(len(report.faults), 'fault')}")
