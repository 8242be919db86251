"""From an sdist to an index: the wheels to build, their builders, smoke matrix and publication."""
