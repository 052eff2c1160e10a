"""Analysis of a snapshot: summaries, tests, ranks, tables, plots, and the differences between two runs."""
