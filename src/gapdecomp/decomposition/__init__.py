"""The causal decomposition of a group gap (Yu and Elwert 2025)."""
