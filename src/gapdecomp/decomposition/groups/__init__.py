"""Every group against one reference, with inference that allows for their number."""
