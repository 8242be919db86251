"""What a piece of work looked at, and whether any of that has changed.

It needs only the standard library of Python 3.9, because it also runs in the target's Python.
"""
