"""Runs a setup.py on a copy of its project, as if on another machine, and compiles nothing."""
