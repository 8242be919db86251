"""Adds finished wheels to the static indexes, with a manifest and a report."""
