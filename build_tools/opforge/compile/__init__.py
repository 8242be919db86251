"""Brings a plan's build folder up to date, through CMake and ninja."""
