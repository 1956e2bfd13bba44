"""Opening what users saved. No other part of the package knows a released pickle's layout."""
