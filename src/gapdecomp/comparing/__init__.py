"""Several results: paired differences between fits, and tables that set them side by side."""
