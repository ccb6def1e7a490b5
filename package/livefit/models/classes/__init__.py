"""The task of a model with classes."""
