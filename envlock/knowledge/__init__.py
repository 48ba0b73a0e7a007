"""The package holds sourced compatibility tables, and the look-ups in them."""
