"""Mediation by linear equations, or by natural direct and indirect effects."""
