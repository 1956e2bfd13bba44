"""Searching for the settings behind a gap, and confirming them on held-out rows."""
