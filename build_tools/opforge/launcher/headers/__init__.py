"""Makes torch's headers cheaper for one compile: fewer of them, and precompiled."""
