"""The files of a release that go to PyPI, which takes no version with a label."""

from collections.abc import Sequence
from pathlib import Path

from packaging.utils import parse_sdist_filename

from opforge.base import process
from opforge.base.context import Environ
from opforge.base.errors import BuildError
from opforge.package import relabel
from opforge.release.job_runner import FinishedJob
from opforge.verify import sizes


def files(sdist: Path, finished: Sequence[FinishedJob], environ: Environ) -> tuple[Path, ...]:
    """The wheels are written beside the sdist.

    A wheel that is tied to one torch stays away: pip would take it, and replace its user's torch.
    """
    _, version = parse_sdist_filename(sdist.name)
    chosen = [item.wheel for item in finished if item.job.is_for_pypi]
    if version.local or not (chosen or finished[0].job.is_tied_to_torch):
        return ()
    plain = (relabel.with_version(wheel, str(version), sdist.parent, environ) for wheel in chosen)
    return sdist, *plain


def check(distributions: Sequence[Path], max_size_mb: int, environ: Environ) -> None:
    for path in distributions:
        if (megabytes := path.stat().st_size / 1e6) > max_size_mb:
            raise BuildError(
                f"{path.name} is {megabytes:.2f} MB, over the limit of {max_size_mb} MB",
                fix=f"{sizes.remedy(path, max_size_mb)}; "
                "or have PyPI raise your limit, and set `max-size-mb` to that",
            )
    process.capture(
        [*process.python_module("twine"), "--no-color", "check", *distributions],
        failure="twine says that an index would refuse these files",
        fix="correct the readme or the [project] table",
        env=environ,
    )
