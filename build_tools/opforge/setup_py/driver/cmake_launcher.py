"""Hands one compile or link of CMake's to opforge. It takes the socket and the command."""

from __future__ import annotations

import os
import sys

from opforge.cxx.command import Command
from opforge.setup_py.driver import connection


def main(arguments: list[str]) -> None:
    socket, words, folder = arguments[0], arguments[1:], os.getcwd()
    command = Command(words).without_response_files(folder)
    is_trial = "/CMakeFiles/" in folder
    if is_trial or not (command.source or command.is_link) or not os.path.exists(socket):
        os.execvp(words[0], words)
    call = {"words": command.words, "folder": folder, "environ": dict(os.environ)}
    status, text = connection.ask(socket, {"from_cmake": call})
    sys.stderr.write(text)
    sys.exit(status)
