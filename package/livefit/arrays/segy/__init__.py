"""Reading SEG-Y."""
