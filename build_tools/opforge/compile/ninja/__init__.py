"""Runs ninja. No other package knows ninja's files or its output."""
