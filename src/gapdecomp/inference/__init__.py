"""Estimation machinery that knows nothing about any one analysis."""
