"""How much of a real recall gap is the location, the spread and the shape of the scores."""
