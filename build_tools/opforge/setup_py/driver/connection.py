"""The way from a project's build to the opforge that runs it."""

from __future__ import annotations

import json
import socket


def ask(path: str, message: dict[str, object]) -> tuple[int | None, str]:
    """Returns an exit status and the messages. With no status, the caller is to do the work."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        connection.sendall(f"{json.dumps(message)}\n".encode())
        with connection.makefile("rb") as reply:
            status, text = json.loads(reply.readline() or b'[1, "opforge has ended"]')
    return status, text
