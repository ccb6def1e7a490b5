"""The state of the caller's process that a job's code depends on, but does not refer to."""
