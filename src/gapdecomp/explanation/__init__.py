"""Why a gap arises, in words: the search for settings, and the explanation built on it."""
