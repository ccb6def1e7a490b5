"""The layers of livefit's own models."""
