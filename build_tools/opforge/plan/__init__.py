"""The build plan: a pure function of the project, the flags and the toolchain."""
