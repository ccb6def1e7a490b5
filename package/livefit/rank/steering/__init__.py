"""Obeying commands."""
