"""What the user asked for in pyproject.toml."""

from opforge.config.project import Project, load

__all__ = ["Project", "load"]
