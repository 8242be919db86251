"""The `opforge` command: parse, call one workflow, report."""

import os
import sys
from collections.abc import Sequence

from opforge.cli import idle


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        if (
            words[:1] == ["rebuild"]
            and sys.platform == "linux"
            and idle.replay_if_up_to_date(words)
        ):
            return 0
        from opforge.cli.running import run  # importing is most of what `idle` saves

        return run(words)
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141  # 128 and SIGPIPE
