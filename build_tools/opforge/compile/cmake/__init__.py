"""Writes the CMake project of a build folder, and has CMake configure it."""
