"""What the machine has: the target's Python and torch, compilers, cores and memory."""
