"""The result directory: its file store, the append-only journal, and the journal's index."""
