"""The kinds of GPU that opforge builds for."""
