"""Checks of what a build produced."""
