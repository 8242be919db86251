"""Decides from the content of files which build steps must run."""
