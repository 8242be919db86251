"""From a project to an index: sdist, cibuildwheel, audit, smoke matrix, publication."""
