"""What the own build of a project gets if it calls CMake. docs/reference/cmake.md describes it."""
