"""Precompiled torch headers, as a wrapper around the real compiler.

The build graph, compile_commands.json and ccache's keys know nothing of them. The wrapper runs
only for a file that has to be compiled, and leaves the depfile that the plain command would.
"""
