"""What the user asked for: the settings in pyproject.toml, and the flags."""
