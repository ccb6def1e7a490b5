"""Tiles of periodic fields."""
