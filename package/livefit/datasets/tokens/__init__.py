"""Sequences of tokens, laid out as grids."""
