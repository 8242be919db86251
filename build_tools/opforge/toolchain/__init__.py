"""What a build works with: the target's Python and torch, compilers, platforms, environments."""
