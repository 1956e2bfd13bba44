"""Turning formulas, frames, files and vectors into checked arrays."""
