"""What an entry point hands to the code below it: environment variables and a place for output."""

import os
import sys
from collections.abc import Mapping
from typing import NamedTuple

from opforge.base.log import Logger

Environ = Mapping[str, str]


class Context(NamedTuple):
    environ: Environ
    log: Logger

    @classmethod
    def of_this_process(cls) -> "Context":
        """Reads `os.environ` and takes the standard streams. Only an entry point calls this."""
        from opforge.base import git  # which imports this module

        environ = git.without_repository(os.environ)
        return cls(environ, Logger(sys.stdout, sys.stderr, environ))

    def with_variables(self, variables: Environ) -> "Context":
        return self._replace(environ={**self.environ, **variables})
