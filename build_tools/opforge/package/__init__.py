"""Delivers what was built: beside the Python sources, in a wheel, or as an sdist."""
