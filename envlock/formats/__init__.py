"""The format readers turn bytes into records, and never load or run what they read."""
