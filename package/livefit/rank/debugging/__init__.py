"""Finding out why a run fails."""
