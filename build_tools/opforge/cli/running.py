"""Parses a command, runs it, and turns a failure into a message and an exit status."""

import argparse
import atexit
import gc
import signal

from opforge.base.context import Context
from opforge.base.errors import OpforgeError, explain
from opforge.cli.parser import make_parser
from opforge.toolchain.platforms import require_supported_host


def run(words: list[str]) -> int:
    # Python would spend a tenth of a small rebuild looking for garbage among the imported modules.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    arguments = argparse.Namespace(words=words, passed_on=[], verbose=False)
    if words[:1] == ["test"] and "--" in words:
        words, arguments.passed_on = words[: words.index("--")], words[words.index("--") + 1 :]
    make_parser(words[0] if words else "").parse_args(words, arguments)
    context = Context.of_this_process()
    context.log.shows_commands = arguments.verbose
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        require_supported_host()
        arguments.run(arguments, context)
    except BrokenPipeError:
        raise
    except (OpforgeError, OSError, RuntimeError) as problem:
        error = explain(problem)
        context.log.error(str(error))
        return error.exit_code
    except KeyboardInterrupt:
        context.log.error("interrupted")
        return 130
    return 0
