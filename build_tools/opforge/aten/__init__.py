"""Headers that offer ATen's spelling on top of torch's stable C interface."""
