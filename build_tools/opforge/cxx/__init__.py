"""Reads what compilers read and write: their commands, #include lines and depfiles."""
