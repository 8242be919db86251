"""Runs protoc so that the generated modules work inside a package.

protoc derives Python imports and descriptor names from a proto's path. So it is given copies that
lie at the package's path, and whose imports of each other name that path.
"""

import importlib.resources
import re
import sys
from pathlib import Path

from opforge.base import documents, files, process
from opforge.base.context import Context
from opforge.base.errors import BuildError

_IMPORT = re.compile(r"""(\bimport\s+(?:public\s+|weak\s+|option\s+)?["'])([^"']+)""")


def main(argv: list[str]) -> None:
    context = Context.of_this_process()
    root, package_path, out, *names = argv
    with files.scratch_folder() as scratch:
        staged, generated = scratch / "in", scratch / "out"
        generated.mkdir()
        for name in names:
            text = _qualify_imports(documents.read_text(Path(root, name)), package_path, names)
            files.write_if_changed(staged / package_path / name, text)
        result = process.attempt(
            [
                *(sys.executable, "-m", "grpc_tools.protoc", "-I."),
                f"-I{importlib.resources.files('grpc_tools') / '_proto'}",
                *("--python_out=../out", "--pyi_out=../out"),
                *(f"{package_path}/{name}" for name in names),
            ],
            cwd=staged,
            env=context.environ,
        )
        messages = re.sub(rf"(?m)^{re.escape(package_path)}/", lambda _: f"{root}/", result.stderr)
        for line in messages.splitlines():
            context.log.say(line)
        if result.returncode != 0:
            raise BuildError("protoc failed", fix="correct the proto at the line shown above")
        for file in generated.rglob("*_pb2.py*"):
            files.write_if_changed(out / file.relative_to(generated), file.read_bytes())


def _qualify_imports(text: str, package_path: str, names: list[str]) -> str:
    def qualify(match: re.Match[str]) -> str:
        return f"{match[1]}{package_path}/{match[2]}" if match[2] in names else match[0]

    return _IMPORT.sub(qualify, text)
