"""Puts ccache or sccache, and the wrapper for torch's headers, in front of the compiler."""
