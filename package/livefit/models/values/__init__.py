"""The task of a model without classes."""
