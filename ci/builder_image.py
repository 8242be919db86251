"""Makes a manylinux_2_28 builder image from Debian and conda-forge packages, and prints its name.

For machines that can pull no image. `nox -s release -- --builder local` makes it by itself; this
script is for cibuildwheel alone:

    export CIBW_CONTAINER_ENGINE=podman CONTAINERS_CONF=$(ci/podman_settings.sh)
    export CIBW_MANYLINUX_X86_64_IMAGE=$(python ci/builder_image.py)
"""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "build_tools"))

from opforge.base import defaults
from opforge.base.context import Context
from opforge.base.errors import OpforgeError
from opforge.release.builders import engine, image


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--engine", choices=engine.NAMES, help="default: the first that works")
    parser.add_argument(
        "--python", nargs="+", default=defaults.table("python")["released-for"][:1], metavar="X.Y"
    )
    arguments = parser.parse_args()
    with redirect_stdout(sys.stderr):  # only the image's name goes to standard output
        context = Context.of_this_process()
    try:
        name = image.ensure(
            engine.find(arguments.engine, context.environ), arguments.python, context
        )
    except OpforgeError as problem:
        context.log.error(str(problem))
        return problem.exit_code
    print(name)
    return 0


if __name__ == "__main__":
    sys.exit(main())
