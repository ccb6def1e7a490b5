"""Setting up a rank's process, its trainer and its model."""
