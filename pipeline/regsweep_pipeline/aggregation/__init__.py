"""The snapshot schema, the writer that fills it from the journal, and opening results and predictions."""
