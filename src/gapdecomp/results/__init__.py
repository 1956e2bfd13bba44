"""What every result shares: its base class, its blocks, and their renderers."""
