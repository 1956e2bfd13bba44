"""What is particular to a class with many levels, each of which is an arm."""
