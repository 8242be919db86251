"""Checks a torch extension's wheel, whoever built it, without installing or running it."""
