"""What the user asked for in pyproject.toml."""

from opforge.project.loading import Project, load

__all__ = ["Project", "load"]
