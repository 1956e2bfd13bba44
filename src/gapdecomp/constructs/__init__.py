"""Constructs: defining a class by its features, and labelling images with it."""
