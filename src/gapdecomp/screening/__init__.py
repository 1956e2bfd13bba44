"""Which of many classes can be decomposed, and what their decompositions find."""
