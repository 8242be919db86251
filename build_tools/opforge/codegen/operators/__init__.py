"""Turns an ops.yaml into registrations, C++ declarations and Python stubs."""
