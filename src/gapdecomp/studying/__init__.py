"""The whole study: from constructs and vectors to a verdict on each."""
