"""The named datasets of the two papers: metadata, file readers, generators and downloads."""
