"""Testing a score for a group gap, and for the absence of one."""
