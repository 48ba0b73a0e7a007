"""These files run in the user's Python, which may be 3.8 and has no envlock."""
