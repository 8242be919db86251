"""`opforge audit`: checks a wheel, and fails if a check does."""

import json
from pathlib import Path

from opforge.base.context import Context
from opforge.base.errors import BuildError
from opforge.base.log import counted
from opforge.verify import PYPI_SIZE_LIMIT_MB
from opforge.verify.audit import checks


def audit(wheel: Path, max_size_mb: float | None, context: Context, *, as_json: bool) -> None:
    found = checks.audit(wheel, max_size_mb or PYPI_SIZE_LIMIT_MB, context.environ)
    if as_json:
        context.log.data(json.dumps(found.as_json(), indent=2))
    else:
        found.show(context.log)
    if found.failed:
        raise BuildError(f"{found.wheel} failed {counted(len(found.failed), 'check')}")
