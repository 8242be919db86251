"""Puts ccache or sccache, and the precompiled headers, in front of the compiler."""
