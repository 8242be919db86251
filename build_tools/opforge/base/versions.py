"""Compares releases of torch, Python and toolkits. Importing `packaging` would slow a no-op."""

import re


def release_of(version: str) -> tuple[int, ...]:
    """(2, 13) for "2.13.0+cpu"."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


def python_tag(version: str) -> str:
    """ "cp311" for "3.11.7"."""
    return "cp{}{}".format(*release_of(version))
