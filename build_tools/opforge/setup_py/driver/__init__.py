"""The part that runs in the target's Python, in the process of setup.py."""
