"""The `opforge` command: parse, call one workflow, report."""

import argparse
import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence

from opforge.base.context import Context
from opforge.base.errors import OpforgeError, explain
from opforge.cli.parser import make_parser
from opforge.toolchain.platforms import require_supported_host


def main(argv: Sequence[str] | None = None) -> int:
    # Python would spend a tenth of a no-op rebuild looking for garbage among the imported modules.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    words = list(sys.argv[1:] if argv is None else argv)
    passed_on: list[str] = []
    if words[:1] == ["test"] and "--" in words:
        words, passed_on = words[: words.index("--")], words[words.index("--") + 1 :]
    parser = make_parser(words[0] if words else "")
    arguments = parser.parse_args(words, argparse.Namespace(passed_on=passed_on))
    context = Context.of_this_process()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        require_supported_host()
        arguments.run(arguments, context)
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (OpforgeError, OSError, RuntimeError) as problem:
        error = explain(problem)
        context.log.error(str(error))
        return error.exit_code
    except KeyboardInterrupt:
        context.log.error("interrupted")
        return 130
    return 0
