"""What differs between operating systems and processors."""
