"""A top-level module."""
