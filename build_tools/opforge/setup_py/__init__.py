"""Runs a project's own setup.py for real, with the launcher in the compiler's place."""
