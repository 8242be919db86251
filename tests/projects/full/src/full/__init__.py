"""A fixture: see the README."""
