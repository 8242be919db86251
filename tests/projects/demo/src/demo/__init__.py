"""The smallest project: one library and two flags."""
