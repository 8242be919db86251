"""Headers that offer ATen's spelling on top of torch's stable C interface."""

SUPPORT = "support/all.cpp"
"""In their folder. A library that uses the headers has to link it."""
SUPPORT_OPTIONS = "support/options"
OPTIONAL_OPERATORS = "opforge/aten/optional.txt"
"""In their folder. It names those that the headers themselves do not use."""
ONLY_NAMED_OPERATORS, NAMED_OPERATOR = "OPFORGE_ATEN_ONLY_NAMED", "OPFORGE_USES_"
"""Under the first macro, such an operator is there only if the second and its name are one too."""
