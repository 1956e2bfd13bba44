"""Repairing the geometry of vectors, and comparing repairs of a classifier."""
