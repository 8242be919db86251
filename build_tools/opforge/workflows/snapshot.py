"""`opforge snapshot`: records the operators' schemas as released."""

from pathlib import Path

from opforge.base.context import Context
from opforge.base.errors import ConfigError
from opforge.project.loading import load
from opforge.verify.contract import snapshot


def record_schemas(root: Path, context: Context) -> None:
    project = load(root)
    if project.settings.ops is None:
        raise ConfigError(f"{project.name} declares no operators", fix='add ops = "ops.yaml"')
    snapshot.update(project.root / project.settings.ops, context.log)
