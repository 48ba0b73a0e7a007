"""The script and the installed packages are read from disk here, and neither is run."""
