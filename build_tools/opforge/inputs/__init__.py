"""What a piece of work looked at, and whether any of that has changed."""
