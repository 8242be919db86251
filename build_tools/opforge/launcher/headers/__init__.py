"""Makes the headers of one compile cheaper: fewer of them, and precompiled."""
