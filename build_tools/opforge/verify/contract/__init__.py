"""Holds a package's operators to their declarations and to their released schemas."""
