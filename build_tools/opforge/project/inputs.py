"""The `inputs` key: files that a build depends on, though no tool reports reading them."""

import os

from opforge.base.errors import ConfigError
from opforge.project.globs import matching
from opforge.project.model import BUILD_FOLDER, Project


def declared_inputs(project: Project) -> list[str]:
    """Absolute, and spelled as the settings spell them."""
    found = []
    for pattern in project.settings.inputs:
        paths = [
            os.path.join(project.root, n) for n in matching(project.root, pattern, BUILD_FOLDER)
        ]
        if not (matches := [path for path in paths if os.path.isfile(path)]):
            raise ConfigError(
                f"{project.file}: inputs: '{pattern}' matches no file",
                fix="correct or remove the pattern; `folder/**/*` names all the files of a folder",
            )
        found += matches
    return found
