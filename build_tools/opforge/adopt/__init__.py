"""Ways in: a new project, and a setup.py project converted."""
