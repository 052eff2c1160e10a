"""Managing result directories: merging them, pruning old runs, and exporting results to a file."""
