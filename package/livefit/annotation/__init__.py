"""Painting labels while a model trains on them."""
