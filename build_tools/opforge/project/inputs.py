"""The files that the settings make a build depend on, besides its sources and headers."""

import os
from pathlib import Path

from opforge.base.errors import ConfigError
from opforge.cxx import flag_paths
from opforge.project import prebuilt
from opforge.project.globs import matching
from opforge.project.model import BUILD_FOLDER, Project


def declared_inputs(project: Project) -> list[str]:
    """Those of the `inputs` key, which no tool reports reading. The paths are absolute."""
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


def files_in_flags(project: Project) -> list[str]:
    """The project's libraries, linker scripts, forced includes and so on that its flags name."""
    words = [word for part in project.all_inputs for word in part.link_flags]
    folders = [word[2:] for word in words if word.startswith("-L")]
    names = [f"lib{word[2:]}{end}" for word in words if word[:2] == "-l" for end in (".a", ".so")]
    paths = [*words, *(f"{folder}/{name}" for folder in folders for name in names)]
    for part in project.all_inputs:
        paths += flag_paths.find(part.all_flags)
    # A prebuilt library may need its neighbours, and is itself needed under its versioned name.
    for folder in prebuilt.library_folders(project.root, words):
        libraries = filter(prebuilt.is_library, os.listdir(folder))
        if not any(map(folder.samefile, filter(Path.is_dir, project.packages.values()))):
            paths += [os.path.relpath(folder / name, project.root) for name in libraries]
    paths = [*map(os.path.normpath, paths)]
    own = (path for path in paths if not path.startswith(("/", "../", "build/")))
    return [path for path in own if os.path.isfile(project.root / path)]
