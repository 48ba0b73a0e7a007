"""The user's files are read and written here: matrices, locks and saved reports."""
