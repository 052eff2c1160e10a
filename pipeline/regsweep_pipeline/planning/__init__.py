"""The task grid of a study, the trials that the journal lacks, and their estimated cost."""
