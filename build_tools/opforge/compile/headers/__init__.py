"""Makes torch's headers cheaper, as a wrapper around the real compiler: fewer, and precompiled.

The build graph, compile_commands.json and ccache's keys know nothing of it. The wrapper runs only
for a file that has to be compiled, and leaves the depfile that the plain command would.
"""
