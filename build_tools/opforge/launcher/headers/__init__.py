"""Makes torch's headers, or ours in their place, cheaper for one compile: fewer of them, and precompiled."""
