"""Linear mediation (Baron and Kenny 1986)."""
