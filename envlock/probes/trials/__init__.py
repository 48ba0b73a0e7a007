"""At `--depth full`, what the run will do is tried in the target Python."""
