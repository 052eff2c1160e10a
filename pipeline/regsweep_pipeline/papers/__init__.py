"""Reproduction of the two papers: their studies, their published values, and a verdict on each claim."""
