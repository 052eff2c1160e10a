"""The report: one self-contained HTML page per run, and its figures as files."""
