"""Each module here writes a lock as one kind of file that rebuilds it."""
