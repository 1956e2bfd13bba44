"""Balanced training sets, their comparison, and supplements."""
