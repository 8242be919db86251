"""Stands where a compiler is called, and holds all that makes a compile right and quick.

It skips a command whose inputs are unchanged, asks the compiler cache, makes torch's headers
cheaper, and records what the compiler read. Every kind of project builds through it.
"""
