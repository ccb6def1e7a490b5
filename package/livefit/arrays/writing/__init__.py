"""Writing arrays, in every format."""
