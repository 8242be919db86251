"""The sequences of stages, one for each thing that the command line or the backend can ask."""
