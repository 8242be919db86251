"""Headers that offer ATen's spelling on top of torch's stable C interface."""

SUPPORT = "support/all.cpp"
"""In their folder. A library that uses the headers has to link it."""
SUPPORT_OPTIONS = "support/options"
