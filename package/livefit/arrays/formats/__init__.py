"""Reading the other formats, and other libraries' arrays."""
