"""Generators that run as build steps."""
