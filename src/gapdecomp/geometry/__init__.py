"""How far apart a group's images lie, and what that costs a single prompt."""
