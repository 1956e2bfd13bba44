"""What every result shares: tables, summaries, plots and reports."""
