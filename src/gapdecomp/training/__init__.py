"""From a decomposition to a better training set."""
