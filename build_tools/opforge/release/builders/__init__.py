"""Turns the sdist into one repaired wheel: in a container, or on this machine."""
